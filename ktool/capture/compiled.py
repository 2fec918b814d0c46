"""Planning the kernels that torch.compile loads while a program is captured. This runs in a worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ktool.build.planner import Planner
from ktool.build.plans import Candidate, Messages, Plan
from ktool.capture.script import RECORDING_ROUTE
from ktool.compat import inductor_tuners, kernels
from ktool.compat.inductor_modules import load_kernel
from ktool.compat.inductor_planning import short_reason
from ktool.compat.inductor_timings import Question, guess
from ktool.errors import users_line
from ktool.serve.inductor import stored_timings
from ktool.serve.problems import tuners_problem
from ktool.store.store import Store
from ktool.targets import Target
from ktool.variants import INDUCTOR


class CompiledPlanner:
    def __init__(
        self, planner: Planner, target: Target, store: Store, messages: Messages, warn: Callable[[str], None]
    ) -> None:
        self._planner, self._target, self._store, self._messages, self._warn = planner, target, store, messages, warn
        self._plans: list[Plan] = []
        self._waiting: dict[int, Any] = {}  # a kernel is planned at its first launch, so that its arguments are known

    def plans(self) -> list[Plan]:
        while self._waiting:
            self.kernel_launched(next(iter(self._waiting.values())), None)
        return self._plans

    def kernel_loaded(self, tuner: Any) -> None:
        self._waiting[id(tuner)] = tuner
        kernels.hash_now(tuner.fn)

    def kernel_launched(self, tuner: Any, args: Sequence[Any] | None) -> None:
        if self._waiting.pop(id(tuner), None):
            self._plans.append(self._plan(tuner, args))

    def graph_failed(self, error: BaseException) -> None:
        reason = short_reason(error).rstrip(".")
        message = f"{users_line()}: torch.compile cannot build this graph with no GPU ({reason}); {RECORDING_ROUTE}."
        if not any(reason in known for known in self._messages.errors):
            self._messages.errors.append(message)

    def recall(self, question: Question) -> dict[str, Any]:
        if (results := stored_timings(self._store, question, self._target.device)) is not None:
            return results
        self._warn(
            "Inductor chooses among kernels by timing them, so the GPU may want others than these. "
            "Run `ktool autotune` there once, and compile again with that store"
        )
        for text in question.modules:
            tuner = load_kernel(text)
            self._waiting.pop(id(tuner), None)
            self._plans.append(replace(self._plan(tuner, None), is_extra=True))
        return guess(question)

    def keep(self, question: Question, results: dict[str, Any], *, timed: bool) -> None:
        pass

    def _plan(self, tuner: Any, args: Sequence[Any] | None) -> Plan:
        problem, configs = tuners_problem(tuner), list(tuner.configs)
        # The winner may be one that only the GPU could have come up with.
        for winner in self._store.winners(problem.kernel):
            config = inductor_tuners.live_config(winner.config, configs) if winner.problem == problem else None
            if config and winner.target == self._target.name and config not in configs:
                configs.append(config)
        candidates = [self._candidate(tuner, config, args) for config in configs]
        return self._planner.announced(Plan(problem, "", self._target, INDUCTOR, candidates))

    def _candidate(self, tuner: Any, config: Any, args: Sequence[Any] | None) -> Candidate:
        values = inductor_tuners.config_values(config)
        try:
            request = inductor_tuners.request_for(tuner, config)
        except Exception as error:
            return Candidate(values, refusal=short_reason(error))
        return self._planner.candidate(request, values, call=None if args is None else _call(tuner, config, args))


def _call(tuner: Any, config: Any, args: Sequence[Any]) -> tuple[dict[str, Any], tuple[int, ...] | None]:
    try:
        grid = inductor_tuners.grid_for(tuner, config, args)
    except Exception:  # only a reproducer would have used it
        grid = None
    return inductor_tuners.named_arguments(tuner, args), grid
