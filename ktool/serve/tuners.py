"""Giving a kernel that Inductor has loaded its stored winner, and keeping the ones that Inductor finds."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ktool.compat import inductor_hooks, inductor_tuners
from ktool.compat.inductor_pool import gpu_model
from ktool.serve import report
from ktool.serve.mode import current_store, retunes, retunes_all, serves_graphs, use
from ktool.serve.problems import tuners_problem
from ktool.serve.reasons import why_no_winner
from ktool.store.records import UNCHECKED, Winner, now
from ktool.targets import target_name
from ktool.variants import Config

if TYPE_CHECKING:
    from ktool.compat.autotuning import Chooser


class TunerServer:
    def __init__(self, chooser: "Chooser") -> None:
        """`chooser` has the winners of the user's own kernels, which go by their `key`."""
        self._chooser = chooser

    def stored_config(self, tuner: Any) -> Config | None:
        with report.harmless(f"look up the winner of {tuner.fn.__name__}"):
            store, (_, device) = current_store(), _gpu_of(tuner)
            problem = tuners_problem(tuner)
            if winner := next(filter(stands, store.winners_for(problem, device)), None):
                use(store, winner)
                report.note(report.WINNER, kernel=winner.kernel, key=winner.key)
                return winner.config
            is_new = not any(store.winners_for(problem, device))
            if is_new and (config := inductor_tuners.config_in_inductors_cache(tuner)):
                self._keep_winner(tuner, config, None)
        return None

    def has_winners(self, tuner: Any) -> bool:
        with report.harmless(f"look up the winner of {tuner.fn.__name__}"):
            return any(current_store().winners(tuner.fn.__name__))
        return False

    def pick(self, tuner: Any, configs: Sequence[Any], args: Sequence[Any]) -> Any:
        return None

    def before_pick(self, tuner: Any, args: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def observed(self, tuner: Any, config: Any, args: Sequence[Any], time_us: float) -> None:
        with report.harmless(f"store the winner of {tuner.fn.__name__}"):
            call = inductor_hooks.traced_call(tuner, args)
            if call and (own := inductor_hooks.own_config(call, config)) and math.isfinite(time_us):
                self._chooser.tuned(call, own, time_us, 0.0)
                self.keep_for_graphs(tuner, config)
                return
            problem, (_, device) = tuners_problem(tuner), _gpu_of(tuner)
            reason = why_no_winner(current_store(), problem, device)
            report.note(report.MISS, kernel=problem.kernel, kind="winner", key=problem.key_on(device), reason=reason)
            self._keep_winner(tuner, inductor_tuners.config_values(config), time_us if math.isfinite(time_us) else None)

    def keep_for_graphs(self, tuner: Any, config: Any) -> None:
        """A stored graph is not traced again, so its copy of a user's kernel needs the winner under its own module."""
        if serves_graphs():
            self._keep_winner(tuner, inductor_tuners.config_values(config), None)

    def _keep_winner(self, tuner: Any, config: Config, time_us: float | None) -> None:
        if current_store().writable:
            winner = Winner(tuners_problem(tuner), *_gpu_of(tuner), config, UNCHECKED, time_us, None, measured=now())
            current_store().put_winner(winner)


def stands(winner: Winner) -> bool:
    """Whether a stored winner is used as it is. `autotune` finds some anew."""
    return not retunes() or (not retunes_all() and winner.checked != UNCHECKED and bool(winner.search))


def _gpu_of(tuner: Any) -> tuple[str, str]:
    return target_name(tuner.device_props.cc), gpu_model(tuner.device_props.index)
