"""The workers that tune, as the command's process knows them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from ktool.build.plans import Candidate, Plan
from ktool.capture.protocols import Playable
from ktool.model.launches import Checks, Declared
from ktool.model.targets import Target
from ktool.store.store import Store
from ktool.tune.trials import Fault, Trial


class TrialService(Protocol):
    """Runs the configs of one launch at a time. A config is known by its index among the plan's candidates.

    A config's failure is returned as a Fault. Each method raises NoRoomError if the GPU is out of memory.
    """

    def open(self, launch: Any) -> None:
        """Make a launch's tensors, given its position if it is declared, or else the folder that it was written to."""

    def load(self, index: int, key: str, files: Mapping[str, bytes]) -> Fault | None:
        """Make a config ready to run, until the next `open`. A function's takes one call for each of its binaries."""

    def check(self, index: int, name: str, groups: Mapping[str, int]) -> Trial | Fault:
        """Compare a config's outputs with the reference, or else with those of the first config of each group."""

    def time(self, indices: Sequence[int], repeats: int) -> dict[int, list[float]] | Fault:
        """Microseconds for each launch of each config."""


class DeclaredTrialService(TrialService, Protocol):
    def plan(self, start: int = 0, stop: int | None = None, *, defers: bool = False) -> list[Plan]:
        """For the JIT, one plan for each declared launch in that range.

        With `defers`, a function's candidates have no tasks yet.
        """

    def candidates(self, indices: Sequence[int]) -> list[Candidate]:
        """Those of the open launch that were deferred, with their tasks."""


class GpuService(DeclaredTrialService, Protocol):
    def target(self) -> Target: ...

    def toolchain(self) -> dict[str, str]: ...

    def visible_gpus(self) -> tuple[list[str], str]:
        """Their models, and the variable that chooses among them."""

    def owners(self) -> list[int]:
        """For each launch, the position of its declaration."""

    def build_launchers(self, payloads: Sequence[bytes]) -> None: ...


class TransferService(TrialService, Protocol):
    def warm_up(self) -> None: ...

    def release(self) -> None:
        """Give the open launch's memory back to the GPU."""


class TraceService(TrialService, Protocol):
    """It takes trials only while it waits for the reply to a Tune."""

    def run(self) -> list[str]:
        """Sends EarlyTasks, Reuse, Tune and RanOn. Returns notes for the user."""


def load_gpu_worker() -> Callable[[Sequence[Declared], Store], GpuService]:
    from ktool.tune.worker.gpu_worker import GpuWorker

    return GpuWorker


def load_interpreter_worker() -> Callable[[Sequence[Declared], Target], DeclaredTrialService]:
    from ktool.tune.worker.gpu_worker import InterpreterWorker

    return InterpreterWorker


def load_transfer_worker() -> Callable[[Store], TransferService]:
    from ktool.tune.worker.gpu_worker import TransferWorker

    return TransferWorker


def load_script_worker() -> Callable[[Checks, Store, bool], TrialService]:
    from ktool.tune.worker.script_worker import ScriptWorker

    return ScriptWorker


def load_trace_worker() -> Callable[[Playable, Store], TraceService]:
    from ktool.tune.worker.script_worker import TraceWorker

    return TraceWorker
