"""Packing a variant for a compiler in another process."""

import math
import os
from collections.abc import Sequence
from typing import Any

from ktool.build.plans import Candidate, CompileTask
from ktool.compat.jit import kernels
from ktool.compat.jit.diagnosis import original_places, place_of
from ktool.compat.jit.recipes import Called, RecipeWriter
from ktool.compat.jit.requests import Request
from ktool.compat.source.transport import pack
from ktool.compat.versions import triton_folder
from ktool.errors import describe
from ktool.model.targets import Target
from ktool.model.variants import Config


class TaskMaker:
    """Packs each variant once."""

    def __init__(self, target: Target) -> None:
        self._target, self._recipes = target, RecipeWriter()
        self._tasks: dict[tuple[str, str], CompileTask] = {}
        self._last_environment: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def candidate(
        self,
        request: Request,
        config: Config,
        originals: Sequence[Any] = (),
        call: Called | None = None,
        *,
        is_watched: bool = False,
    ) -> Candidate:
        variant = request.variant
        if variant.identity not in self._tasks:
            try:
                payload = pack((request.ast, request.option_values, request.closure.state.values), request.closure)
            except Exception as error:
                return Candidate(config, refusal=f"it reads something that cannot go to a compiler: {describe(error)}")
            self._tasks[variant.identity] = CompileTask(
                variant,
                config,
                self._target,
                place_of(request.kernel),
                payload,
                original_places(request.closure.functions, originals),
                self._recipes.write(request, call),
                is_watched,
                request.family,
                _effort(request),
                self._environment(),
                str(triton_folder()),
            )
        return Candidate(config, self._tasks[variant.identity])

    def _environment(self) -> dict[str, str]:
        """A copy of the environment. Tasks share one copy until it changes, so that it is pickled only once."""
        if self._last_environment != os.environ:
            self._last_environment = dict(os.environ)
        return self._last_environment


def _effort(request: Request) -> float:
    """Compile time grows with the length of the code, and with the part of a tile that each warp holds."""
    sizes = sorted(size for size in request.variant.constants.values() if type(size) is int and 0 < size < 1 << 16)
    length = sum(len(kernels.text_of(function)) for function in request.closure.functions)
    return float(length * math.sqrt(math.prod(sizes[-3:]) / request.variant.options["num_warps"]))
