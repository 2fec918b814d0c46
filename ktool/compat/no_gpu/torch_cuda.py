"""`torch.cuda` for a GPU that is not there."""

import contextlib
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses import fake_tensor

from ktool.compat.no_gpu.watched_figures import note_read
from ktool.model.targets import Target

_target: Target
_real_versions = torch.version.cuda, torch.version.hip


class _Devices:
    """A process has one stand-in GPU. Its index is the one that the program chooses, since ranks compare it."""

    current = torch.device("cuda", 0)
    count = 1
    is_pinned = False  # by `set_device`


def current_device() -> Any:
    return _Devices.current


def show_devices(count: int) -> None:
    _Devices.count = count


def note_device(device: Any) -> None:
    """The program has named this device. Until it calls `set_device`, the latest one is taken for its own."""
    index = device if isinstance(device, int | None) else torch.device(device).index
    if index is not None and index >= 0 and not _Devices.is_pinned:
        _Devices.current, _Devices.count = torch.device("cuda", index), max(_Devices.count, index + 1)


def set_device(device: Any) -> None:
    _Devices.is_pinned = False
    note_device(device)
    _Devices.is_pinned = True


def is_rocm_build() -> bool:
    return _real_versions[1] is not None


def is_built_for(backend: str) -> bool:
    return _real_versions[backend == "hip"] is not None


def pretend(target: Target) -> None:
    """Have torch answer questions about the device as it would on `target`."""
    global _target
    _target = target
    cuda, hip = _real_versions
    torch.version.cuda, torch.version.hip = (
        (cuda or "13.0", None) if target.backend == "cuda" else (None, hip or "7.0.0")
    )
    _replace_functions()


def allow_fake_cuda_tensors() -> None:
    """torch would start CUDA for them, since it is told that there is a GPU."""
    fake_tensor.init_gpu_context = lambda device: None
    fake_tensor.FakeTensorMode.avoid_device_init = property(lambda self: True)
    # A fake mode does this when it is entered, but Dynamo replays the views among its inputs before that.
    torch._C._ensureCUDADeviceGuardSet()


class DeviceProperties(types.SimpleNamespace):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.name)

    def __getattribute__(self, name: str) -> Any:
        note_read(name)
        return super().__getattribute__(name)


def _properties() -> Any:
    shared = _target.shared_memory or 1 << 30
    is_cuda = _target.backend == "cuda"
    return DeviceProperties(
        name=_target.gpu.reported_name,
        gcnArchName=_target.gpu.reported_name if is_cuda else _target.name,
        major=_target.capability[0],
        minor=_target.capability[1],
        multi_processor_count=_target.sms,
        warp_size=_target.warp_size,
        total_memory=_target.memory,
        L2_cache_size=_target.l2_cache,
        regs_per_multiprocessor=_target.registers_per_sm,
        max_threads_per_block=_target.threads_per_block,
        max_threads_per_multi_processor=_target.threads_per_sm,
        shared_memory_per_block=min(shared, 48 * 1024) if is_cuda else shared,
        shared_memory_per_block_optin=shared,
        # From sm_80, CUDA keeps 1 KiB of each SM's shared memory for itself.
        shared_memory_per_multiprocessor=shared + (1024 if is_cuda and _target.capability >= (8, 0) else 0),
        uuid="00000000-0000-0000-0000-000000000000",
        is_integrated=0,
        is_multi_gpu_board=0,
        clock_rate=_target.model.clock_mhz * 1000,
        memory_clock_rate=_target.model.memory_clock_khz,
        memory_bus_width=_target.model.bus_bits,
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
        xcc_count=_target.xccs,
    )


class _DeviceGuard(contextlib.nullcontext[None]):
    def __init__(self, device: Any = None) -> None:
        super().__init__()
        self.idx = current_device().index


@functools.cache
def _replace_functions() -> None:
    answers: dict[str, Any] = {
        "is_available": lambda: True,
        "device_count": lambda: _Devices.count,
        **dict.fromkeys(
            ("current_device", "_exchange_device", "_maybe_exchange_device"), lambda: current_device().index
        ),
        # Fake tensors on "cuda" take the current index only if this is true.
        "is_initialized": lambda: _Devices.is_pinned or bool(current_device().index),
        "get_device_properties": _properties,
        "get_device_name": lambda: _target.gpu.reported_name,
        "get_device_capability": lambda: _target.capability,
        "is_bf16_supported": lambda: _target.backend == "hip" or _target.capability >= (8, 0),
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda: torch.zeros(16, dtype=torch.uint8),
        **dict.fromkeys(("init", "_lazy_init", "synchronize", "set_rng_state"), lambda: None),
    }
    for module in (torch.cuda, torch.cuda.random):
        answer_with(module, answers)
    torch.cuda.set_device = set_device
    torch.cuda.device = torch.cuda.device_of = _DeviceGuard


def answer_with(owner: Any, answers: Mapping[str, Callable[[], Any]]) -> None:
    """Replace those of these functions that `owner` has with ones that take any arguments and give the answers."""
    for name, answer in answers.items():
        if hasattr(owner, name) or owner is torch._C:  # A build for CPUs lacks its CUDA functions.
            stock, function = getattr(owner, name, None), _ignoring_arguments(name, answer)
            # A graph that calls it has this name in its key.
            function.__module__, function.is_stand_in = getattr(stock, "__module__", __name__), True
            if hasattr(stock, "__wrapped__"):  # Dynamo looks through context managers.
                function.__wrapped__ = _ignoring_arguments(name, answer)
            setattr(owner, name, function)


def _ignoring_arguments(name: str, answer: Any) -> Any:
    def function(*args: Any, **kwargs: Any) -> Any:
        return answer()

    function.__name__ = function.__qualname__ = name
    return function
