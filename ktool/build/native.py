"""The target of this machine's GPU."""

from ktool.errors import NoGpuError
from ktool.targets import Target
from ktool.workers import Crew


class Probe:
    def target(self) -> Target | None:
        from ktool.compat.gpu import local_target

        return local_target()


def native_target() -> Target:
    with Crew() as crew:
        target: Target | None = crew.start(f"{__name__}:Probe").call("target")
    if target is None:
        raise NoGpuError(
            "describing this machine's device needs a GPU, and torch finds none. Name a target, like -t sm_90."
        )
    return target
