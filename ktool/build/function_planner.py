"""Finding the variants that a function launches with each of its configs. This runs in a worker."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ktool.base.digests import digest
from ktool.build.function_space import FunctionSpace
from ktool.build.planner import Planner
from ktool.build.plans import Candidate, Messages, Needs, Plan, PlannerOptions
from ktool.build.space import Space
from ktool.compat.functions import places
from ktool.compat.functions.running import fresh_memory_filled, launches_offered_to
from ktool.compat.jit import kernels, listeners
from ktool.compat.jit.binder import request_for
from ktool.compat.jit.recipes import evaluated
from ktool.compat.no_gpu.cuda_mode import enter_for_good
from ktool.compat.no_gpu.custom_ops import route_custom_ops
from ktool.compat.no_gpu.driver import stand_in_for
from ktool.compat.no_gpu.driver_libraries import stand_in_for_libraries
from ktool.compat.no_gpu.made_up_values import make_up
from ktool.compat.no_gpu.meta_mode import MetaCudaMode
from ktool.compat.no_gpu.tensor_marks import without_cuda_mode
from ktool.compat.no_gpu.torch_runtime import pretend_to_run
from ktool.compat.values import tensor_of
from ktool.errors import InputError, KtoolError, failure_in_user_code
from ktool.model.launches import Declared, FunctionCall, Launch
from ktool.model.targets import Target
from ktool.model.variants import JIT, Config

_UNFORESEEN = "a budget plans with only a few configs, and none launched its kernel. Tune without --budget to try it"


class FunctionPlanning:
    """Runs a function once for each config, and skips its launches."""

    def __init__(self, space: FunctionSpace, planner: Planner, target: Target, *, has_gpu: bool) -> None:
        """With a GPU, what is launched before the chooser is asked really runs, since the key may depend on it."""
        self.space = space
        self.launched: dict[int, Any] = {}  # jit functions, by id
        self.autotuned: dict[Any, Launch] = {}  # those launches of which an autotuner has the config
        self._planner, self._target, self._has_gpu = planner, target, has_gpu

    def plan(self, *, defers: bool = False) -> Plan:
        """With `defers`, only a few configs run, to show the kernels, and only the first gets tasks."""
        space, call, note = self.space, self.space.call, ""
        try:
            own = self._launches_of(space.run_own)
        except KtoolError as error:
            if isinstance(error, InputError) or not (self._has_gpu and space.has_key):
                raise
            # It needs what its kernels compute, so only a real run shows what it launches.
            self._launches_of(space.run_own, skips=False)
            candidates = list(map(Candidate, space.configs))
            note = "it fails unless its kernels run, so they are compiled one by one, as the trials launch them"
        else:
            others = self._deferred() if defers else map(self._candidate, space.configs[1:])
            candidates = [self._with_tasks(space.configs[0], own), *others]
        if len(candidates) > 1 and all(candidate.refusal for candidate in candidates[1:]):
            raise InputError(
                f"{call.place}: configs: none works at {call.label or 'these inputs'}. "
                f"With [{candidates[1].name}]: {candidates[1].refusal}"
            )
        problem, arguments = space.problem(list(self.launched.values())), space.described_arguments()
        reference = places.innermost(call.checks.reference)
        checks = [list(map(places.code_digest, places.named_by([reference]))) if reference else None]
        setup = digest(arguments, checks, call.checks.rtol, call.checks.atol, call.checks.ignore)
        plan = Plan(problem, call.label, self._target, JIT, candidates, setup, declares_configs=True, note=note)
        return replace(plan, declared_arguments=digest(arguments))

    def completed(self, index: int) -> Candidate:
        """A deferred candidate, with its tasks. Its winner would not go stale with a kernel that the plan lacks."""
        planned = self._planned_kernels
        self.launched = {}
        candidate = self._candidate(self.space.configs[index])
        if self.launched.keys() <= planned.keys():
            return candidate
        before, after = (self.space.problem(list(found.values())) for found in (planned, planned | self.launched))
        return candidate if before == after else Candidate(candidate.config, refusal=_UNFORESEEN)

    @functools.cached_property
    def _planned_kernels(self) -> dict[int, Any]:
        """The worker that completes a candidate need not be the one that made the plan."""
        self._launches_of(self.space.run_own)
        self._deferred()
        return self.launched

    def _deferred(self) -> list[Candidate]:
        """Configs run until each value of each parameter has been in one that works."""
        candidates: list[Candidate] = []
        seen: set[tuple[str, str]] = set()
        for config in self.space.configs[1:]:
            if (values := {(name, repr(value)) for name, value in config.items()}) <= seen:
                candidates.append(Candidate(config, is_deferred=True))
            else:
                candidates.append(self._candidate(config, defers=True))
                seen |= set() if candidates[-1].refusal else values
        return candidates

    def _candidate(self, config: Config, *, defers: bool = False) -> Candidate:
        try:
            launches = self._launches_of(functools.partial(self.space.run, config))
        except InputError:
            raise
        except Exception as error:
            return Candidate(config, refusal=failure_in_user_code(error))
        return Candidate(config, is_deferred=True) if defers else self._with_tasks(config, launches)

    def _launches_of(self, run: Callable[[], object], *, skips: bool = True) -> list[Launch]:
        launches = []

        def note(kernel: Any, arguments: dict[str, Any], grid: Any) -> bool:
            function = kernels.jit_function(kernel)
            self.launched[id(function)] = function
            launch = Launch(kernel, "", arguments, functools.partial(evaluated, grid))
            if kernel is function:
                launches.append(launch)
            else:
                self.autotuned.setdefault(kernels.outline(kernel, arguments), launch)
            if not self._has_gpu:
                make_up(map(tensor_of, arguments.values()))
            return skips and (self.space.was_asked or not self._has_gpu)

        with launches_offered_to(note), self._with_zeros_for_what_is_skipped():
            run()
        return launches

    def _with_zeros_for_what_is_skipped(self) -> AbstractContextManager[None]:
        """With no GPU, the stand-in sees to that."""
        return fresh_memory_filled(0) if self._has_gpu else contextlib.nullcontext()

    def _with_tasks(self, config: Config, launches: Sequence[Launch]) -> Candidate:
        tasks = {}
        for launch in launches:
            try:
                with without_cuda_mode():
                    request = request_for(launch.kernel, launch.arguments)
                    grid = launch.grid(kernels.with_defaults(launch.kernel, launch.arguments))
                    candidate = self._planner.candidate(request, config, call=(launch.arguments, grid))
            except Exception as error:
                return Candidate(config, refusal=failure_in_user_code(error))
            if not candidate.task:
                return candidate
            tasks[candidate.task.variant.identity] = candidate.task
        return Candidate(config, next(iter(tasks.values()), None), other_tasks=tuple(tasks.values())[1:])


class FunctionPlanner:
    """The worker that plans declared functions for a target, with no GPU. Their float tensors have no memory."""

    def __init__(self, options: PlannerOptions, declarations: Sequence[Declared]) -> None:
        self._target, self._messages, self._title = options.target, Messages(), ""
        stand_in_for(options.target)
        listeners.start_tracers()
        pretend_to_run(options.target)
        stand_in_for_libraries(options.target, lambda warning: self._messages.add(Messages(warnings=[warning])))
        cuda_mode = MetaCudaMode(lambda decides: self._note_read(), lambda operator: None, self._note_read)
        route_custom_ops(cuda_mode, lambda: None)
        enter_for_good(cuda_mode)
        self._planner = Planner(replace(options, vary=()))
        self._makers = [make for declared in declarations for make in declared.launches(options.target, "cuda")]

    def plan(self, consumer: str) -> list[Plan]:
        plans: list[Plan] = []
        for make in self._makers:
            self._title, call = "", make()
            assert isinstance(call, FunctionCall)
            planning = FunctionPlanning(FunctionSpace(call), self._planner, self._target, has_gpu=False)
            self._title = planning.space.name
            found = [planning.plan()]
            with without_cuda_mode():
                found += [replace(self._planner.for_jit(Space(a)), is_extra=True) for a in planning.autotuned.values()]
            plans += map(self._planner.announced, found)
        return plans

    def messages(self) -> Messages:
        self._messages.add(Messages(warnings=self._planner.warnings()))
        return self._messages

    def needs(self) -> Needs:
        return Needs()

    def _note_read(self) -> None:
        note = "reads values from the GPU, which are zeros here. If they decide a variant, `autotune` builds that."
        self._messages.add(Messages(notes=[f"{self._title} {note}"] if self._title else []))
