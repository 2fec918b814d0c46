"""Checking and racing the configs of a kernel that torch.compile is about to tune. This runs in the program."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ktool.base.digests import digest
from ktool.build.planner import Planner
from ktool.build.plans import Plan, PlannerOptions
from ktool.build.space import Call, describe_arguments
from ktool.compat.inductor import user_kernels
from ktool.compat.inductor.tuner import InductorTuner, config_values
from ktool.compat.jit import kernels
from ktool.errors import KtoolError
from ktool.model.launches import Checks
from ktool.model.targets import Target
from ktool.model.variants import INDUCTOR, Config
from ktool.rules.problems import problem_of_module
from ktool.serve.winners import problem_of_call
from ktool.store.records import Problem
from ktool.tune.worker import dots
from ktool.tune.worker.buffers import Buffers
from ktool.tune.worker.prepared import PreparedConfig, PreparedLaunch


@contextlib.contextmanager
def outputs_restored(tuner: InductorTuner, args: Sequence[Any]) -> Iterator[None]:
    """Inductor's timing leaves right results in the outputs. A config that wrote nothing would then seem right too."""
    try:
        buffers = Buffers(tuner.named_arguments(args))
    except torch.OutOfMemoryError:
        buffers = None
    yield
    if buffers:
        buffers.restore()


@dataclass(frozen=True)
class InductorLaunch:
    """The TunableLaunch of a kernel that Inductor has loaded."""

    tuner: InductorTuner
    configs: Sequence[Any]
    args: Sequence[Any]
    checks: Checks

    @property
    def function(self) -> Any:
        return self.tuner.function

    @property
    def arguments(self) -> dict[str, Any]:
        return self.tuner.named_arguments(self.args)

    def plan(self, target: Target) -> Plan:
        if self.tuner.makes_descriptors_on_the_host:
            raise KtoolError("only Inductor's own launcher can make its tensor descriptors")
        problem, values = self._problem_and_values
        planner = Planner(PlannerOptions(target), announces=False)
        requests = (self.tuner.request_for(config) for config in self.configs)
        setup = digest(describe_arguments(self.arguments))
        return Plan(problem, problem.label, target, INDUCTOR, list(map(planner.candidate, requests, values)), setup)

    def prepare(self) -> PreparedLaunch:
        arguments, function = self.arguments, self.function

        def prepare_config(index: int) -> PreparedConfig:
            config = self.configs[index]
            request = self.tuner.request_for(config)
            call = Call({}, {}, None, self.tuner.grid_for(config, self.args))
            values = [arguments.get(name) for name in kernels.argument_names(function)]
            return PreparedConfig(call, request.ast, values, dots.finder_for(request))

        return PreparedLaunch(arguments, prepare_config, self.checks, self.tuner.zeroed_arguments)

    def preparing(self) -> contextlib.AbstractContextManager[None]:
        """No hook runs here, so nothing writes to the tensors."""
        return contextlib.nullcontext()

    def live_config(self, config: Config) -> Any:
        _, values = self._problem_and_values
        return self.configs[values.index(config)]

    @functools.cached_property
    def _problem_and_values(self) -> tuple[Problem, list[Config]]:
        """A kernel of the user's own is tuned for its `key`, so that the winner serves the JIT too."""
        call = user_kernels.traced_call(self.tuner, self.args)
        own = [user_kernels.own_config(call, config) for config in self.configs] if call else [None]
        if call and all(own):
            return problem_of_call(call), list(map(kernels.config_values, own))
        return problem_of_module(self.tuner), list(map(config_values, self.configs))
