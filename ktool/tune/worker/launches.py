"""The one form in which a launch reaches the tuner, and the launches of Triton's JIT. This runs in a worker."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

import torch

from ktool.build.function_planner import FunctionPlanning
from ktool.build.function_space import FunctionSpace
from ktool.build.planner import Planner
from ktool.build.plans import Candidate, Plan, PlannerOptions
from ktool.build.space import Space
from ktool.compat.jit import kernels
from ktool.compat.jit.autotuning import TuningCall
from ktool.compat.jit.binder import request_for
from ktool.model.launches import Checks, FunctionCall, Launch
from ktool.model.targets import Target
from ktool.model.variants import JIT, Config
from ktool.store.records import Problem
from ktool.tune.worker import dots
from ktool.tune.worker.buffers import Buffers, named_tensors
from ktool.tune.worker.prepared import PreparedConfig, PreparedLaunch

_LARGEST_SCHEDULE = 1 << 20  # bytes


class TunableLaunch(Protocol):
    """A declared launch, a script's, or one of Inductor's. Its plan and its trials number the configs alike."""

    @property
    def function(self) -> Any:
        """The jit function. Read this after `plan`, which may have to load it."""

    @property
    def arguments(self) -> dict[str, Any]: ...

    def plan(self, target: Target) -> Plan:
        """Plain data, for the command's process."""

    def prepare(self) -> PreparedLaunch:
        """Tensors and calls, for the trials."""

    def preparing(self) -> AbstractContextManager[None]:
        """A running program plans and prepares inside this block, which leaves its tensors as they were."""

    def live_config(self, config: Config) -> Any:
        """The `triton.Config` that a program goes on with, for one of the plan's configs."""


class JitLaunch:
    def __init__(self, launch: Launch, pruned: list[Any] | None = None) -> None:
        self._launch, self._pruned = launch, pruned

    @functools.cached_property
    def space(self) -> Space:
        return Space(self._launch, pruned=self._pruned)

    @property
    def function(self) -> Any:
        return self.space.function

    @property
    def arguments(self) -> dict[str, Any]:
        return self._launch.arguments

    def plan(self, target: Target) -> Plan:
        return _planner(target).for_jit(self.space)

    def prepare(self) -> PreparedLaunch:
        space = self.space
        interpreted = kernels.is_interpreted(space.function)

        def prepare_config(index: int) -> PreparedConfig:
            call = space.call(index)
            named = kernels.with_defaults(space.function, call.arguments)
            values = [named[name] for name in kernels.parameters(space.function)]
            if interpreted:
                return PreparedConfig(call, space.function, values, lambda: dots.in_source(space.function, named))
            request = request_for(space.function, call.arguments)
            return PreparedConfig(call, request.ast, values, dots.finder_for(request))

        zeroed, pre_hook, post_hook = kernels.trial_hooks(space.autotuner)
        checks, place = space.launch.checks, space.launch.place
        return PreparedLaunch(space.arguments, prepare_config, checks, zeroed, pre_hook, post_hook, place)

    def preparing(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def live_config(self, config: Config) -> Any:
        return self.space.live_configs[self.space.configs.index(config)]


class InterpretedLaunch(JitLaunch):
    def plan(self, target: Target) -> Plan:
        """The interpreter needs no binaries, so the candidates have no tasks."""
        return Plan(self.space.problem, self._launch.label, target, JIT, list(map(Candidate, self.space.configs)))


class DeclaredFunction:
    """What a worker needs of a declared launch, for a function."""

    def __init__(self, call: FunctionCall) -> None:
        self._call = call

    def plan(self, target: Target, *, defers: bool = False) -> Plan:
        return planning_of(FunctionSpace(self._call), target).plan(defers=defers)

    def prepare(self) -> FunctionCall:
        return self._call


class InterpretedFunction(DeclaredFunction):
    def plan(self, target: Target, *, defers: bool = False) -> Plan:
        space = FunctionSpace(self._call)
        space.run_own()
        problem = Problem(space.name, "", "", space.tuning_key, "")
        return Plan(problem, self._call.label, target, JIT, list(map(Candidate, space.configs)))


class ScriptLaunch(JitLaunch):
    """A call that a running program's autotuner is about to time."""

    def __init__(self, call: TuningCall, checks: Checks) -> None:
        grid = self._watched_grid if callable(call.grid) else call.grid
        super().__init__(Launch(call.autotuner, "", call.arguments, grid, checks=checks), call.configs)
        self._call, self._shapes = call, _shapes_in(call.arguments)
        self._grid_writes = False

    def plan(self, target: Target) -> Plan:
        plan = super().plan(target)
        # A candidate with no grid shares no trial with another.
        candidates = [replace(c, grid=None) if self._grid_writes else c for c in plan.candidates]
        return replace(plan, label=plan.problem.label, candidates=candidates)

    def prepare(self) -> PreparedLaunch:
        prepared, resized = super().prepare(), set()
        for index in range(len(self.space.configs)) if self._has_hooks else ():
            self.space.call(index)
            resized |= {name for name, _ in _shapes_in(self.arguments).items() ^ self._shapes.items()}
        if resized:  # That is scratch memory, which is neither compared nor restored.
            arguments = {name: value for name, value in prepared.arguments.items() if name not in resized}
            prepared = replace(prepared, arguments=arguments, obstacle="a hook resizes one of its arguments")
        if self._grid_writes:
            prepare_config = functools.partial(self._with_the_grid_as_a_hook, prepared.prepare_config)
            prepared = replace(prepared, prepare_config=prepare_config, obstacle="its grid writes to an argument")
        return prepared

    @property
    def _has_hooks(self) -> bool:
        return any(config.pre_hook for config in self._call.configs)

    def _watched_grid(self, named: dict[str, Any]) -> Any:
        """A grid function may also fill in a table of each program's work, which differs between configs."""
        tensors = (tensor for _, tensor in named_tensors(named) if tensor.nbytes <= _LARGEST_SCHEDULE)
        tables = [(tensor, tensor.clone()) for tensor in tensors if not tensor.is_floating_point()]
        grid = self._call.grid(named)
        self._grid_writes |= not all(torch.equal(*pair) for pair in tables)
        return grid

    def _with_the_grid_as_a_hook(self, prepare_config: Callable[[int], PreparedConfig], index: int) -> PreparedConfig:
        config = prepare_config(index)

        def hook(named: dict[str, Any]) -> None:
            if config.call.pre_hook:
                config.call.pre_hook(named)
            self._call.grid(kernels.with_defaults(self.function, config.call.arguments))

        return replace(config, call=replace(config.call, pre_hook=hook))

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        # Working out a config's call runs its pre_hook, which may write to the program's tensors.
        untouched = Buffers(self._call.arguments) if self._has_hooks else None
        yield
        if untouched:
            untouched.restore()
        torch.cuda.empty_cache()  # The trials need the room.


def planning_of(space: FunctionSpace, target: Target) -> FunctionPlanning:
    return FunctionPlanning(space, _planner(target), target, has_gpu=True)


def _shapes_in(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value.shape for name, value in arguments.items() if isinstance(value, torch.Tensor)}


@functools.cache
def _planner(target: Target) -> Planner:
    """One for the whole process, since a kernel's sizes mostly have the same variants."""
    return Planner(PlannerOptions(target), announces=False)
