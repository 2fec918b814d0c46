"""A launch made ready for trials. This runs in a worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ktool.build.space import Call
from ktool.model.launches import Checks


@dataclass(frozen=True)
class PreparedConfig:
    """One config's call, with nothing left to work out but where its binary comes from."""

    call: Call
    ast: Any  # what Triton compiles or, in the interpreter, the function to run
    values: list[Any]  # one for each parameter
    has_dot: Callable[[], bool] = bool


@dataclass(frozen=True)
class PreparedLaunch:
    arguments: dict[str, Any]
    prepare_config: Callable[[int], PreparedConfig]  # by the index of its candidate; this may run its pre_hook
    checks: Checks = field(default_factory=Checks)
    zeroed: tuple[str, ...] = ()
    pre_hook: Any = None  # the autotuner's, which run around each trial and at no other time
    post_hook: Any = None
    place: str = ""
    obstacle: str | None = None  # why its trials must run in the process that has it
