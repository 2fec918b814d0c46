"""Finding the variants that launches need. This runs in a worker, one for each target."""

import os
from collections.abc import Sequence
from typing import Any

from ktool.build.plans import Candidate, Order, Plan
from ktool.build.space import Space
from ktool.compat import kernels
from ktool.compat.closure import Closure
from ktool.compat.diagnosis import original_places, place_of
from ktool.compat.requests import Request
from ktool.compat.standin import stand_in_for
from ktool.compat.transport import pack
from ktool.digests import digest
from ktool.errors import InputError, describe, failure_in_user_code
from ktool.launches import Declared
from ktool.targets import Target
from ktool.variants import INDUCTOR, JIT, Config


class Planner:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._orders: dict[tuple[str, str], Order] = {}

    def for_jit(self, space: Space) -> Plan:
        candidates, grids = [], []
        for index, config in enumerate(space.configs):
            try:
                call = space.call(index)
                grids.append(call.grid)
                request = kernels.request_for(space.function, call.arguments, space.launch.types)
                candidates.append(self.candidate(request, config))
            except InputError:
                raise
            except Exception as error:
                candidates.append(Candidate(config, refusal=failure_in_user_code(error)))
        note = ""
        if types := ", ".join(f"{name} as {kind}" for name, kind in space.launch.types.items()):
            note = f"the JIT does not pass {types} unless the parameter is annotated so, and may never ask for this"
        launch, setup = space.launch, digest(space.description(), grids)
        return Plan(space.problem, launch.label, self._target, JIT, candidates, setup, bool(launch.configs), note)

    def for_inductor(self, space: Space) -> Plan:
        from ktool.compat.inductor_planning import requests_under_torch_compile, short_reason

        if space.autotuner:
            calls = [(kernels.with_configs(space.autotuner, space.live_configs), space.arguments)]
        else:
            calls = [(space.function, space.call(index).arguments) for index in range(len(space.configs))]
        try:
            requests, originals = requests_under_torch_compile(calls), Closure(space.function).functions
            candidates = [self._among(requests, config, originals) for config in space.configs]
        except Exception as error:
            candidates = [Candidate(config, refusal=short_reason(error)) for config in space.configs]
        return Plan(space.problem, space.launch.label, self._target, INDUCTOR, candidates)

    def candidate(self, request: Request, config: Config, originals: Sequence[Any] = ()) -> Candidate:
        variant = request.variant
        if variant.identity not in self._orders:
            try:
                payload = pack((request.source, vars(request.options), dict(os.environ)), request.closure)
            except Exception as error:
                return Candidate(config, refusal=f"it reads something that cannot go to a compiler: {describe(error)}")
            places = original_places(request.closure.functions, originals)
            self._orders[variant.identity] = Order(
                variant, config, self._target, place_of(request.kernel), payload, places
            )
        return Candidate(config, self._orders[variant.identity])

    def _among(self, requests: list[Request], config: Config, originals: Sequence[Any]) -> Candidate:
        def agreement(request: Request) -> int:
            return sum(request.variant.options.get(name) == value for name, value in config.items())

        matching = [request for request in requests if request.variant.has_config(config)]
        if not matching:
            return Candidate(config, refusal="Inductor drops the call, as it does when a kernel writes to no argument")
        return self.candidate(max(matching, key=agreement), config, originals)


class DeclaredPlanner:
    """The worker that plans declared kernels for a target, with no GPU."""

    def __init__(self, target: Target, declarations: Sequence[Declared]) -> None:
        stand_in_for(target)
        self._planner = Planner(target)
        self._makers: list[Any] = [make for declared in declarations for make in declared.launches(target, "meta")]

    def plan(self, consumer: str) -> list[Plan]:
        plan = self._planner.for_jit if consumer == JIT else self._planner.for_inductor
        return [plan(Space(make())) for make in self._makers]

    def is_rocm_torch(self) -> bool:
        from ktool.compat.torch_cuda import is_rocm_build

        return is_rocm_build()
