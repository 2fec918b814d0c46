"""Compiling one variant. This runs in workers, forked from a server that has imported this module."""

import pickle
from typing import Any

from ktool.build.plans import Order, Shown
from ktool.compat import binaries, diagnosis, listeners
from ktool.compat.requests import request_made_by, triton_build
from ktool.compat.standin import adopt_environment, gpu_target, stand_in_for
from ktool.errors import describe
from ktool.serve.judging import judge
from ktool.store.records import FAILED, Binary, Verdict
from ktool.workers import own_output

# Hashing Triton's library takes half a second. Done here, it is done once for all workers.
triton_build()


class Compiler:
    def compile(self, order: Order) -> tuple[Binary, dict[str, bytes], bool, Shown | None]:
        """The outcome, its files, whether it would be the same another time, and what hooks are to see."""
        stand_in_for(order.target)
        target = gpu_target(order.target)
        try:
            source, options, environment = pickle.loads(order.payload)
            adopt_environment(environment)
            request = request_made_by(lambda: binaries.compile_source(source, target, options))
        except Exception as error:
            return _failure(order, f"it could not be sent to a compiler: {describe(error)}"), {}, False, None
        if request.variant.identity != order.variant.identity:
            return _failure(order, "it reads a value that differs from one process to the next"), {}, False, None
        files: dict[str, bytes] = {}
        try:
            with listeners.timing() as times:
                binaries.compile_afresh(source, target, options, files)
        except Exception as error:
            reason = diagnosis.explain(error, own_output(), files, request.closure.functions)
            if binaries.is_front_end_error(error) and (
                blame := diagnosis.blame_specialisation(source, target, options)
            ):
                reason = f"{reason.rstrip('.')}. {blame}"
            return _failure(order, reason, error), {}, binaries.will_repeat(error), None
        shown = Shown(files, pickle.dumps(times[0])) if order.is_watched else None
        return *judge(request, order.config, files, order.target), True, shown


def _failure(order: Order, reason: str, error: Any = None) -> Binary:
    name, message = (type(error).__name__, binaries.error_text(error)) if error else ("", "")
    return Binary(order.variant, order.config, Verdict(FAILED, order.in_users_terms(reason), name, message))
