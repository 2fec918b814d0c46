"""Planning the kernels that torch.compile loads while a program is captured. This runs in its process."""

import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ktool.build.planner import Planner
from ktool.build.plans import Candidate, Plan
from ktool.capture.graphs import GraphPlanner
from ktool.capture.report import Report
from ktool.capture.script import RECORDING_ROUTE
from ktool.compat.inductor.modules import load_kernel
from ktool.compat.inductor.timings import TimingQuery, guess
from ktool.compat.inductor.tuner import InductorTuner, config_values, live_config
from ktool.compat.jit import kernels
from ktool.compat.no_gpu.inductor_planning import short_reason
from ktool.errors import users_line
from ktool.model.targets import Target
from ktool.model.variants import INDUCTOR, Config
from ktool.rules.problems import problem_of_module
from ktool.serve.timings import stored_timings
from ktool.store.records import UNCHECKED, Winner
from ktool.store.store import Store
from ktool.store.winners import to_build_for_module


class InductorPlanner:
    def __init__(self, planner: Planner, target: Target, store: Store, report: Report, graphs: GraphPlanner) -> None:
        self._graphs = graphs
        self._planner, self._target, self._store, self._report = planner, target, store, report
        self._imported: dict[InductorTuner, Config] = {}
        # A kernel is planned at its first launch, so that its arguments are known.
        self._waiting: dict[InductorTuner, InductorTuner] = {}

    def plan_the_unlaunched(self) -> None:
        for tuner in list(self._waiting):
            self.kernel_launched(tuner, None)

    def kernel_loaded(self, tuner: InductorTuner) -> None:
        self._waiting[tuner] = tuner
        kernels.hash_now(tuner.function)

    def kernel_launched(self, tuner: InductorTuner, args: Sequence[Any] | None) -> None:
        if self._waiting.pop(tuner, None):
            plan = self._plan(tuner, args)
            halved = [self._candidate(tuner, config, args) for config in tuner.halved_configs]
            others = [candidate for candidate in halved if candidate.config not in plan.configs]
            tentative = replace(plan, candidates=others, is_extra=True, is_tentative=True)
            self._report.add([plan, tentative] if others else [plan])

    def import_winner(self, tuner: InductorTuner, config: Config) -> None:
        self._imported[tuner] = config

    def graph_failed(self, error: BaseException) -> None:
        reason = textwrap.shorten(short_reason(error), 300).rstrip(".")
        message = f"{users_line()}: torch.compile cannot build this graph with no GPU ({reason}); {RECORDING_ROUTE}."
        if not any(reason in known for known in self._report.messages.errors):
            self._report.messages.errors.append(message)
            self._report.add()

    def graph_started(self, *, has_dynamic_shapes: bool) -> None:
        if has_dynamic_shapes:
            self._report.warn(
                "this graph has dynamic shapes, and Inductor fits its kernels to the first sizes that it sees. "
                "A run whose batches come in another order may want others"
            )

    def busy(self) -> AbstractContextManager[None]:
        return self._report.compiling()

    def graph_broken(self) -> None:
        self._report.warn(f"torch.compile splits a graph here that it may not split on the GPU; {RECORDING_ROUTE}")

    def guessed(self, reason: str, *, shows_in_key: bool = False) -> None:
        self._graphs.guessed(reason, shows_in_key=shows_in_key)

    def recall(self, query: TimingQuery) -> dict[str, Any]:
        if (results := stored_timings(self._store, query, self._target.gpu)) is not None:
            return results
        self._report.needs.timings.append(query.operator)
        self.guessed("the store lacks timings that Inductor chooses its kernels by")
        self._report.warn(
            "Inductor chooses among kernels by timing them, so the GPU may want others than these. "
            "Run `ktool autotune` there once, and compile again with that store"
        )
        for text in query.modules:
            tuner = load_kernel(text)
            self._waiting.pop(tuner, None)
            self._report.add([replace(self._plan(tuner, None), is_extra=True)])
        return guess(query)

    def keep(self, query: TimingQuery, results: dict[str, Any], *, timed: bool) -> dict[str, Any]:
        return results

    def _plan(self, tuner: InductorTuner, args: Sequence[Any] | None) -> Plan:
        problem, configs, target = problem_of_module(tuner), tuner.configs, self._target
        found = self._imported.pop(tuner, None)
        imported = None if found is None else Winner.on(target.gpu, problem, found, UNCHECKED, None, None)
        # The winner may be a config that only the GPU could have come up with.
        known = filter(None, [imported, *self._store.winners(problem.kernel)])
        for winner in to_build_for_module(known, problem, target.name):
            config = live_config(winner.config, configs)
            if not any(config is listed for listed in configs):
                configs.append(config)
        candidates = [self._candidate(tuner, config, args) for config in configs]
        module = tuner.module_text if len(configs) > 1 else ""
        return self._planner.announced(
            Plan(problem, "", target, INDUCTOR, candidates, imported=imported, module=module)
        )

    def _candidate(self, tuner: InductorTuner, config: Any, args: Sequence[Any] | None) -> Candidate:
        values = config_values(config)
        try:
            request = tuner.request_for(config)
        except Exception as error:
            return Candidate(values, refusal=short_reason(error))
        return self._planner.candidate(request, values, call=None if args is None else _call(tuner, config, args))


def _call(tuner: InductorTuner, config: Any, args: Sequence[Any]) -> tuple[dict[str, Any], tuple[int, ...] | None]:
    try:
        grid = tuner.grid_for(config, args)
    except Exception:  # only a reproducer would have used it
        grid = None
    return tuner.named_arguments(args), grid
