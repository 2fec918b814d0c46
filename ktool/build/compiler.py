"""Compiling one variant. This runs in workers, forked from a server that has imported this module."""

import atexit
import contextlib
import gc
import os
import pickle
from typing import Any

from ktool.base.digests import digest
from ktool.build.plans import BackEndClaim, Compiled, CompileTask, Duplicate, ListenerFiles
from ktool.build.unpacking import unpacked
from ktool.compat.jit import binaries, compile_errors, diagnosis, listeners
from ktool.compat.jit.pipeline import FrontEnd, Pipeline, is_ordinary
from ktool.compat.jit.requests import Request
from ktool.compat.jit.toolchain import toolchain_for, triton_build
from ktool.compat.no_gpu.driver import adopt_environment, gpu_target, stand_in_for
from ktool.compat.variables import is_compiler_setting
from ktool.errors import ForeignBuildError, describe
from ktool.rules.judging import judge
from ktool.rules.reasons import toolchain_differences
from ktool.store.records import FAILED, Binary, Verdict
from ktool.workers.host import ask_parent, in_a_fork, own_output

_FRONT_ENDS_KEPT = 32

# The fork server runs these once, for all workers.
triton_build()
gc.freeze()
atexit.register(gc.unfreeze)  # Triton 3.9 reports whatever is left at exit as a leak


class Compiler:
    def __init__(self) -> None:
        self._front_ends: dict[str, FrontEnd] = {}  # by family
        self._local_environment = {name: value for name, value in os.environ.items() if not is_compiler_setting(name)}

    def compile(self, task: CompileTask, has_siblings: bool) -> Compiled | Duplicate:
        """With `has_siblings`, more tasks of this family will come, so its TTIR is kept for them."""
        stand_in_for(task.target)
        adopt_environment(self._local_environment | task.environment if task.is_remote else task.environment)
        if task.is_remote:
            _require_same_build(task)
        with contextlib.ExitStack() as scripts_state:
            try:
                request = scripts_state.enter_context(unpacked(task))
            except Exception as error:
                return _failure(task, f"it could not be sent to a compiler: {describe(error)}")
            return self._compile(task, request, has_siblings)

    def _compile(self, task: CompileTask, request: Request, has_siblings: bool) -> Compiled | Duplicate:
        if request.variant.identity != task.variant.identity:
            return _failure(task, "it reads a value that differs from one process to the next")
        if task.is_watched or not is_ordinary(request):
            return _compile_whole(task, request)
        front_end = self._front_ends.pop(task.family, None)
        if not (front_end and front_end.suits(request)):
            try:
                front_end = Pipeline(request, {}).front_end()
            except Exception as error:
                return _refusal(task, request, error, {})
        if not has_siblings:
            return _compile_from(front_end, task, request)
        self._front_ends = dict([*self._front_ends.items(), (task.family, front_end)][-_FRONT_ENDS_KEPT:])
        return in_a_fork(lambda: _compile_from(front_end, task, request))


def _require_same_build(task: CompileTask) -> None:
    if differences := list(toolchain_differences(toolchain_for(gpu_target(task.target)), task.variant.toolchain)):
        raise ForeignBuildError("; ".join(differences))


def _compile_from(front_end: FrontEnd, task: CompileTask, request: Request) -> Compiled | Duplicate:
    files: dict[str, bytes] = {}
    pipeline, target = Pipeline(request, files), task.target
    try:
        back_end = digest(pipeline.middle(front_end), target.shared_memory, target.threads_per_block)
        if not ask_parent(BackEndClaim(back_end)):
            return Duplicate(binaries.portable({"json": pipeline.metadata})["json"])
        additions = pipeline.back_end(target.shared_memory)
    except Exception as error:
        return _refusal(task, request, error, files)
    return Compiled(*judge(request, task.config, files, target), additions=additions if pipeline.is_shareable else None)


def _compile_whole(task: CompileTask, request: Request) -> Compiled:
    files: dict[str, bytes] = {}
    try:
        with listeners.timing() as times:
            binaries.compile_afresh(request, files)
    except Exception as error:
        return _refusal(task, request, error, files)
    listener_files = ListenerFiles(files, pickle.dumps(times[0])) if task.is_watched else None
    return Compiled(*judge(request, task.config, files, task.target), listener_files=listener_files)


def _refusal(task: CompileTask, request: Request, error: Exception, files: dict[str, bytes]) -> Compiled:
    reason = diagnosis.explain(error, own_output(), files, request.closure.functions)
    if compile_errors.is_front_end_error(error) and (blame := diagnosis.blame_specialisation(request)):
        reason = f"{reason.rstrip('.')}. {blame}"
    return _failure(task, reason, error)


def _failure(task: CompileTask, reason: str, error: Any = None) -> Compiled:
    name, message = (type(error).__name__, compile_errors.error_text(error)) if error else ("", "")
    binary = Binary(task.variant, task.config, Verdict(FAILED, task.in_users_terms(reason), name, message))
    return Compiled(binary, {}, will_repeat=bool(error) and compile_errors.will_repeat(error))
