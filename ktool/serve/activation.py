"""Putting the hooks in place, once Triton is loaded."""

import os
from typing import TYPE_CHECKING

from ktool.base.borrowing import borrow_cloudpickle
from ktool.compat import hooks, imports
from ktool.compat.versions import untested_torch, untested_version
from ktool.errors import InputError
from ktool.serve import events
from ktool.settings import FALLBACK_VARIABLE, PRELOAD_VARIABLE, RETUNE_VARIABLE

if TYPE_CHECKING:
    from ktool.compat.inductor.autotuner_hooks import TunerKeeper
    from ktool.compat.jit.autotuning import Chooser

_is_active = False


def activate(winners: "Chooser | None" = None, tuners: "TunerKeeper | None" = None) -> None:
    """The arguments of the first call take the place of the stock servers."""
    global _is_active
    if _is_active:
        _fall_back_and_preload()  # A served program may yet ask for these through `enable`.
        return
    _is_active = True
    hooks.report_mismatches_to(_report_mismatch)
    is_tested = not (untested_version() or untested_torch())
    with events.warn_on_error("hook into Triton", events.BLIND):
        if not (is_tested or _passes_self_check()):
            return
        from ktool.serve.winners import WinnerServer
        from ktool.store.opening import find_trust

        try:
            find_trust()
        except InputError as error:
            events.warn(f"nothing is served: {str(error).rstrip('.')}", events.BLIND)
            return
        chooser = winners or WinnerServer()
        _serve_the_jit(chooser)
        _fall_back_and_preload()
        watch_registrations()
        # A program with no torch.compile is spared these hooks' imports, and the seconds that checking them takes.
        imports.when_imported(imports.INDUCTOR, lambda _: _hook_into_torch_compile(chooser, tuners, is_tested))


def watch_registrations() -> None:
    hooks.report_mismatches_to(_report_mismatch)
    with events.warn_on_error("hook into torch.library", events.BLIND):
        from ktool.compat.inductor import registrations

        registrations.watch_registrations()


def _report_mismatch(message: str) -> None:
    if not imports.is_inductors_compile_worker():  # The program itself meets the same mismatch, and says so.
        events.warn(f"{message}; that is left to stock behaviour", events.BLIND)


def _passes_self_check() -> bool:
    from ktool.serve.vetting import version_problem

    problem = version_problem()
    if problem and problem.is_fatal:
        events.warn(f"{problem.message}, so nothing is served", events.BLIND)
    elif problem:
        events.warn(problem.message)
    return not (problem and problem.is_fatal)


def _passes_torch_compile_check() -> bool:
    from ktool.serve.vetting import torch_compile_problem

    if problem := torch_compile_problem():
        events.warn(f"{problem}, so torch.compile is served only binaries", events.BLIND)
    return not problem


def _hook_into_torch_compile(winners: "Chooser", tuners: "TunerKeeper | None", is_tested: bool) -> None:
    with events.warn_on_error("hook into torch.compile", events.BLIND):
        if is_tested or _passes_torch_compile_check():
            _serve_torch_compile(winners, tuners)


def _serve_the_jit(winners: "Chooser") -> None:
    from ktool.compat.jit import autotuning, fallback_cache, groups, host_modules
    from ktool.compat.jit.intercepting import handle_requests
    from ktool.serve.binaries import cache_for
    from ktool.serve.choosers import serve_choosers
    from ktool.serve.host_modules import serve_host_modules
    from ktool.serve.mode import served_store

    if groups.HOOKS.install():  # A binary may be served only if its load is verified.
        handle_requests(cache_for)
    autotuning.HOOKS.install(winners)
    autotuning.adopt_earlier_autotuners()
    fallback_cache.HOOKS.install(events.warn)
    serve_host_modules(served_store)
    serve_choosers(served_store)
    host_modules.BUILD_HOOKS.install(lambda name: events.warn(f"{events.HOST_BUILD} {name} with the C compiler"))
    if recording := os.environ.get(events.RECORD_VARIABLE):
        from ktool.compat.jit.watching import watch_launches
        from ktool.serve.recorder import Recorder

        watch_launches(Recorder(recording))


def _fall_back_and_preload() -> None:
    falls_back, preloads = (os.environ.get(name) == "1" for name in (FALLBACK_VARIABLE, PRELOAD_VARIABLE))
    if not (falls_back or preloads) or RETUNE_VARIABLE in os.environ or imports.is_inductors_compile_worker():
        return
    with events.warn_on_error("hook into Triton's JIT", events.BLIND):
        borrow_cloudpickle()
        from ktool.serve.fallback import serve_kernels

        serve_kernels(falls_back=falls_back, preloads=preloads)


def _serve_torch_compile(winners: "Chooser", tuners: "TunerKeeper | None") -> None:
    from ktool.compat.inductor import (
        autotuner_hooks,
        compile_pool,
        graph_caches,
        shortcuts,
        timings,
        user_kernels,
    )
    from ktool.serve.graphs import GraphServer
    from ktool.serve.sources import SourceServer
    from ktool.serve.timings import TimingServer
    from ktool.serve.traced_kernels import TracingChooser
    from ktool.serve.tuners import TunerServer

    compile_pool.keep_tritons_ptxas()
    compile_pool.MODEL_HOOKS.install()
    compile_pool.SOURCE_HOOKS.install(SourceServer())
    user_kernels.HOOKS.install(TracingChooser(winners))
    autotuner_hooks.HOOKS.install(tuners or TunerServer(winners))
    timings.TRIAL_HOOKS.install(winners.trial)
    timings.serve_timings(TimingServer())
    graph_caches.HOOKS.install(GraphServer())
    compile_pool.START_HOOKS.install()
    shortcuts.HOOKS.install()
