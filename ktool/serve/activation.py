"""Putting the hooks in place, once Triton is loaded."""

import os
from typing import TYPE_CHECKING, Any

from ktool.compat.imports import INDUCTOR_TASKS, INDUCTOR_TUNER, KERNEL_TRACING, when_imported
from ktool.compat.versions import untested_version
from ktool.serve import report

if TYPE_CHECKING:
    from ktool.compat.autotuning import Chooser


_is_active = False


def activate(winners: "Chooser | None" = None) -> None:
    """Only the first call counts. `winners` takes the place of the store's."""
    global _is_active
    if _is_active:
        return
    _is_active = True
    if problem := untested_version():
        report.warn(f"{problem}, so nothing is served", report.BLIND)
        return
    with report.harmless("hook into Triton", report.BLIND):
        _hook(winners)


def _hook(winners: "Chooser | None") -> None:
    from ktool.compat import autotuning, inductor_hooks
    from ktool.compat.binaries import watch_host_builds
    from ktool.compat.requests import handle_requests
    from ktool.serve.binaries import cache_for
    from ktool.serve.winners import WinnerServer

    def once_loaded(name: str, hook: Any, *args: Any) -> None:
        def install(module: Any) -> None:
            with report.harmless(f"hook into {name}", report.BLIND):
                hook(module, *args)

        when_imported(name, install)

    winners = winners or WinnerServer()
    handle_requests(cache_for)
    autotuning.install(winners)
    watch_host_builds(lambda name: report.warn(f"Triton built its host module {name} with the C compiler"))
    once_loaded(INDUCTOR_TASKS, inductor_hooks.keep_tritons_ptxas)
    once_loaded(KERNEL_TRACING, inductor_hooks.narrow_traced_kernels, winners)
    once_loaded(INDUCTOR_TUNER, inductor_hooks.watch_tuning, winners)
    if recording := os.environ.get(report.RECORD_VARIABLE):
        from ktool.compat.watching import watch_launches
        from ktool.serve.recorder import Recorder

        watch_launches(Recorder(recording))
