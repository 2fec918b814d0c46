"""The worker that has the GPU, or the interpreter in its place."""

import pickle
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ktool.build.function_planner import FunctionPlanning
from ktool.build.plans import Candidate, Plan
from ktool.compat import gpu
from ktool.compat.jit import host_modules
from ktool.compat.jit.interpreter import mend_interpreter
from ktool.compat.jit.toolchain import toolchain_for
from ktool.compat.no_gpu.driver import gpu_target, stand_in_for
from ktool.errors import InputError, NoGpuError
from ktool.model.launches import Declared, FunctionCall
from ktool.model.targets import Target
from ktool.serve.host_modules import serve_host_modules
from ktool.store.store import Store
from ktool.tune.worker.function_runner import FunctionRunner
from ktool.tune.worker.given_binaries import serve_trials
from ktool.tune.worker.launch_transfer import read_launch
from ktool.tune.worker.launches import (
    DeclaredFunction,
    InterpretedFunction,
    InterpretedLaunch,
    JitLaunch,
    TunableLaunch,
    planning_of,
)
from ktool.tune.worker.prepared import PreparedLaunch
from ktool.tune.worker.trial_host import TrialHost
from ktool.tune.worker.trial_runner import warm_up


class GpuWorker(TrialHost):
    """Plans and tries declared launches."""

    _launch_type, _function_type = JitLaunch, DeclaredFunction

    def __init__(self, declarations: Sequence[Declared], store: Store | None = None) -> None:
        self._store = store
        self._planning: FunctionPlanning | None = None  # of the function that is open
        if store:
            serve_host_modules(lambda: store)
        self._target = self._find_target()
        launches = [
            (n, make) for n, d in enumerate(declarations) for make in d.launches(self._target, self.torch_device)
        ]
        self._owners, self._makers = [owner for owner, _ in launches], [make for _, make in launches]
        gpu.provide_scratch_memory(self.torch_device)

    def target(self) -> Target:
        return self._target

    def toolchain(self) -> dict[str, str]:
        return toolchain_for(gpu_target(self._target))

    def visible_gpus(self) -> tuple[list[str], str]:
        return gpu.visible_gpus()

    def owners(self) -> list[int]:
        return self._owners

    def build_launchers(self, payloads: Sequence[bytes]) -> None:
        for payload in dict.fromkeys(payloads):
            host_modules.build_launcher(pickle.loads(payload)[0])

    def plan(self, start: int = 0, stop: int | None = None, *, defers: bool = False) -> list[Plan]:
        def plan_of(launch: TunableLaunch | DeclaredFunction) -> Plan:
            if isinstance(launch, DeclaredFunction):
                return launch.plan(self._target, defers=defers)
            return launch.plan(self._target)

        return [plan_of(self._launch_at(position)) for position in range(len(self._makers))[start:stop]]

    def candidates(self, indices: Sequence[int]) -> list[Candidate]:
        assert isinstance(self.runner, FunctionRunner)
        self.runner.buffers.restore()
        self._planning = self._planning or planning_of(self.runner.space, self._target)
        return list(map(self._planning.completed, indices))

    def open(self, launch: int) -> None:
        self._planning = None
        self.set_up(lambda: self._launch_at(launch).prepare())

    def _launch_at(self, position: int) -> TunableLaunch | DeclaredFunction:
        """Its tensors are made anew each time, so that only one launch at a time takes memory."""
        launch = self._makers[position]()
        if isinstance(launch, FunctionCall):
            if self._store:
                serve_trials(self._store)
            return self._function_type(launch)
        if launch.grid is None:
            raise InputError(f'{launch.place}: running a kernel takes a grid. Give one, like grid = "cdiv(n, BLOCK)".')
        return self._launch_type(launch)

    def _find_target(self) -> Target:
        return require_gpu()


class TransferWorker(TrialHost):
    """Tries the launches of a running script."""

    def __init__(self, store: Store) -> None:
        serve_host_modules(lambda: store)
        gpu.provide_scratch_memory(self.torch_device)

    def warm_up(self) -> None:
        """Start CUDA while the script starts. With several GPUs this does nothing, since the script chooses one."""
        if gpu.is_the_only_one_and_open():
            with ThreadPoolExecutor(1) as other_thread:
                other_thread.submit(gpu.current_gpu)  # which may run the C compiler
                warm_up(self.torch_device)

    def open(self, launch: Path) -> None:
        def prepare() -> PreparedLaunch:
            prepared, configs = read_launch(launch)
            if first := next(iter(configs.values()), None):
                host_modules.build_launcher(first.ast)  # while the compilers are at work
            return prepared

        self.set_up(prepare)

    def release(self) -> None:
        self.runner = None
        torch.cuda.empty_cache()


class InterpreterWorker(GpuWorker):
    """Started with TRITON_INTERPRET=1."""

    torch_device = "cpu"
    _launch_type, _function_type = InterpretedLaunch, InterpretedFunction

    def __init__(self, declarations: Sequence[Declared], target: Target) -> None:
        self._target = target
        stand_in_for(target)
        mend_interpreter()
        super().__init__(declarations)

    def _find_target(self) -> Target:
        return self._target


def require_gpu() -> Target:
    if target := gpu.local_target():
        return target
    raise NoGpuError(
        "tuning needs a GPU, and torch finds none. Build here with `ktool compile`, check declared kernels here "
        "with `ktool autotune --interpret`, and run this on a machine that has one."
    )
