"""The rest of what a running program asks of CUDA: streams, events, random numbers, memory. All of it is inert."""

import contextlib
import inspect
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch._guards
import triton.testing

from ktool.compat.no_gpu.torch_cuda import answer_with, current_device, set_device
from ktool.compat.patching import wrap
from ktool.errors import KtoolError
from ktool.model.targets import Target

_CpuGenerator = torch.Generator
_PUBLIC = torch.cuda, torch.accelerator
_MOST_DEVICES = 72  # in one machine
# These are built from functions that are answered, or ask only about torch's build.
_WORK_AS_THEY_ARE = ("is_available", "is_tf32_supported", "get_gencode_flags", "get_rng_state_all", "set_rng_state_all")
_NEED_A_DRIVER = ("Allocator", "GreenContext", "HostMemPool")  # classes


class _Inert:
    """Accepts any arguments, and any method of the class that it stands in for."""

    cuda_stream = stream_id = priority = 0
    device = property(lambda self: current_device())
    device_index = property(lambda self: current_device().index)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    synchronize = wait = record = wait_event = wait_stream = is_capturing = _nothing

    def query(self) -> bool:
        return True


class Event(_Inert):
    cuda_event = event_id = 0

    def elapsed_time(self, other: Any) -> float:
        return 1.0  # benchmarks divide by it


class Stream(_Inert):
    native_handle = 0
    device_type = int(torch.autograd.DeviceType.CUDA)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    def record_event(self, event: Any = None) -> Any:
        return event or Event()


class Graph(_Inert):
    """The captured region runs once, as it does on a GPU, and that is where its launches are seen."""

    capture_begin = capture_end = instantiate = replay = reset = pool = register_generator_state = _Inert._nothing


class StreamContext(_Inert):
    pass


class MemPool(_Inert):
    id = 0, 0


class _StandInClass(type):
    """A class that only decides what a call makes and what counts as an instance."""

    make: Callable[..., Any]
    has: Callable[[Any], bool]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.has(value)


def _for_any_device(stock: type, make: Callable[..., Any], *also: type) -> type:
    """A subclass of `stock`, so that annotations and `issubclass` go on working."""

    def has(value: Any) -> bool:
        """Dynamo must not take a stand-in for the real thing, or it would change the graph in silence."""
        return isinstance(value, stock) or (isinstance(value, also) and not torch._guards.CompileContext.try_get())

    members = {"make": make, "has": has, "__module__": "torch"}
    bases = (_StandInClass,) if type(stock) is type else (_StandInClass, type(stock))
    return type("StandIn", bases, {})(stock.__name__, (stock,), members)  # type: ignore[no-any-return]


def _typed_tensor(name: str) -> type:
    """`torch.cuda.FloatTensor` and its kin."""
    on_host = getattr(torch, name)

    def has(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == on_host.dtype

    members = {
        "make": lambda *args, **kwargs: on_host(*args).cuda(),
        "has": has,
        "dtype": on_host.dtype,
        "is_cuda": True,
    }
    return _StandInClass(name, (), members)


class _PhiloxState(_CpuGenerator):  # type: ignore[misc,valid-type]
    """CUDA's default generator, whose seed and offset some kernels are given."""

    device = property(lambda self: current_device())
    _seed = _offset = 0

    def manual_seed(self, seed: int) -> "_PhiloxState":
        self._seed, self._offset = int(seed) % (1 << 63), 0
        return self

    def clone_state(self) -> "_PhiloxState":
        clone = _PhiloxState()
        clone._seed, clone._offset = self._seed, self._offset
        return clone

    graphsafe_get_state = clone_state

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def get_state(self) -> Any:
        return torch.tensor([self._seed, self._offset]).view(torch.uint8)

    def set_state(self, state: Any) -> None:
        self._seed, self._offset = state.view(torch.int64).tolist()


def pretend_to_run(target: Target) -> None:
    stock = {module: {name: getattr(module, name, None) for name in module.__all__} for module in _PUBLIC}
    generator = _PhiloxState()
    answers = _memory_answers(target) | _device_answers(target, generator)
    if inspect.isclass(torch.cuda.use_mem_pool):  # In a newer torch it is a class, whose methods Dynamo looks up.
        answer_with(torch.cuda.use_mem_pool, dict.fromkeys(["__init__", "__enter__", "__exit__"], _nothing))
        del answers["use_mem_pool"]
    for module in (*_PUBLIC, torch.cuda.memory, torch.cuda.random, torch.accelerator.memory):
        answer_with(module, answers)
    answer_with(torch.cuda.nvtx, dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], int))
    answer_with(torch.cuda.profiler, dict.fromkeys(["start", "stop"], _nothing))
    answer_with(torch.cuda.memory, dict.fromkeys(["_record_memory_history", "_dump_snapshot"], _nothing))
    answer_with(torch.Tensor, {"record_stream": _nothing})
    answer_with(torch._C, {"_cuda_getCurrentRawStream": int, "_accelerator_getDefaultGenerator": lambda: generator})
    answer_with(torch.accelerator, {"get_device_capability": lambda: {"supported_dtypes": _dtypes()}})
    torch.accelerator.set_device_index = torch.accelerator.set_device_idx = set_device
    torch.cuda.make_graphed_callables = lambda callables, *args, **kwargs: callables
    torch.cuda.Stream = torch.cuda.ExternalStream = Stream
    torch.cuda.Event, torch.cuda.MemPool, torch.cuda.StreamContext = Event, MemPool, StreamContext
    torch.cuda.CUDAGraph = torch.accelerator.Graph = Graph
    for module, names in ((torch.cuda.streams, ("Stream", "Event")), (torch.cuda.graphs, ("CUDAGraph", "graph"))):
        vars(module).update({name: getattr(torch.cuda, name) for name in names})
    torch.Generator = _for_any_device(_CpuGenerator, lambda device=None: _CpuGenerator())
    torch.Stream, torch.Event = (
        _for_any_device(torch.Stream, Stream, Stream),
        _for_any_device(torch.Event, Event, Event),
    )
    torch.cuda.default_generators = (generator,) * _MOST_DEVICES
    torch.cuda.manual_seed = torch.cuda.manual_seed_all = generator.manual_seed
    for name in torch.cuda.__all__:
        if name.endswith("Tensor"):
            setattr(torch.cuda, name, _typed_tensor(name))
    wrap(torch, "set_default_tensor_type")(_set_default_tensor_type)
    for module, members in stock.items():
        _refuse_the_rest(module, members)
    _time_nothing(target)
    _update_dynamos_copies()


def _update_dynamos_copies() -> None:
    """It copies these as it is imported, which a module's name in $TORCH_LOGS brings about with torch's own import."""
    if module := sys.modules.get("torch._dynamo.device_interface"):
        for name, copy in list(vars(module.CudaInterface).items()):
            if isinstance(copy, staticmethod | type) and copy.__module__.startswith("torch.cuda"):
                setattr(module.CudaInterface, name, staticmethod(getattr(torch.cuda, copy.__name__)))
        module.CudaInterface.get_raw_stream = staticmethod(torch._C._cuda_getCurrentRawStream)


def _set_default_tensor_type(original: Any, kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"torch.cuda.{kind.__name__}" if kind.is_cuda else ""
    original(name.replace(".cuda.", ".") or kind)
    torch.set_default_device("cuda" if ".cuda." in name else None)


def _nothing() -> None:
    pass


def _dtypes() -> set[Any]:
    return {value for value in vars(torch).values() if isinstance(value, torch.dtype)}


def _memory_answers(target: Target) -> dict[str, Callable[[], Any]]:
    kinds = ("allocated", "reserved", "cached")
    counters = [f"{peak}memory_{kind}" for peak in ("", "max_") for kind in kinds]
    resets = [f"reset_{what}_{host}memory_stats" for what in ("peak", "accumulated") for host in ("", "host_")]
    resets += [f"reset_max_memory_{kind}" for kind in kinds]
    actions = ["empty_cache", "empty_host_cache", "ipc_collect", "set_per_process_memory_fraction"]
    statistics = [f"{host}memory_stats{nested}" for host in ("", "host_") for nested in ("", "_as_nested_dict")]
    return {
        **dict.fromkeys([*counters, "device_memory_used", "memory_usage"], int),
        **dict.fromkeys([*resets, *actions, "caching_allocator_enable"], _nothing),
        **dict.fromkeys(statistics, lambda: defaultdict(int)),
        **dict.fromkeys(["mem_get_info", "get_memory_info"], lambda: (target.memory, target.memory)),
        **dict.fromkeys(["memory_summary", "list_gpu_processes"], str),
        **dict.fromkeys(["use_mem_pool", "caching_allocator_disabled"], contextlib.nullcontext),
        "memory_snapshot": list,
        "get_allocator_backend": lambda: "native",
        "get_per_process_memory_fraction": lambda: 1.0,
    }


def _device_answers(target: Target, generator: _PhiloxState) -> dict[str, Callable[[], Any]]:
    stream = Stream()
    runtime = ["cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"]
    actions = ["synchronize", "set_stream", "set_sync_debug_mode", "seed", "seed_all", "check_error"]
    return {
        **dict.fromkeys(actions, _nothing),
        **dict.fromkeys(["current_stream", "default_stream", "get_stream_from_external"], lambda: stream),
        **dict.fromkeys(["stream", "graph", "device_index"], contextlib.nullcontext),
        **dict.fromkeys(["current_device_index", "current_device_idx"], lambda: current_device().index),
        **dict.fromkeys(["get_sync_debug_mode", "utilization", "temperature", "power_draw"], int),
        "device_count": torch.cuda.device_count,
        "current_accelerator": lambda: torch.device("cuda"),
        "can_device_access_peer": lambda: True,
        "clock_rate": lambda: target.model.clock_mhz,
        "cudart": lambda: types.SimpleNamespace(**dict.fromkeys(runtime, lambda *args: 0)),
        "get_arch_list": lambda: [target.name],
        "graph_pool_handle": tuple,
        "initial_seed": generator.initial_seed,
    }


def _refuse_the_rest(module: Any, stock: dict[str, Any]) -> None:
    """A function that nothing answers for would call into a driver that is not there, and might crash."""

    def refusal(name: str) -> Callable[..., NoReturn]:
        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise KtoolError(f"{module.__name__}.{name} needs a real GPU")

        return refuse

    for name, value in stock.items():
        is_torchs = getattr(module, name, None) is value and getattr(value, "__module__", "").startswith("torch")
        if name in _WORK_AS_THEY_ARE or hasattr(value, "is_stand_in"):
            continue
        if is_torchs and inspect.isfunction(value):
            setattr(module, name, refusal(name))
        elif is_torchs and name.endswith(_NEED_A_DRIVER):
            setattr(module, name, type(name, (), dict.fromkeys(["__new__", "create"], staticmethod(refusal(name)))))


def _time_nothing(target: Target) -> None:
    """One call is enough to see a benchmark's launches, and a profiler has no GPU to watch."""

    def call_once(original: Any, fn: Callable[[], Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(fn, *args, **kwargs).arguments
        fn()
        if quantiles := given.get("quantiles"):
            return [1.0] * len(quantiles) if len(quantiles) > 1 else 1.0
        return [1.0] if given.get("return_mode") == "all" else 1.0

    wrap(triton.testing, "do_bench")(call_once)
    wrap(triton.testing, "do_bench_cudagraph")(call_once)

    @wrap(torch.autograd.profiler.profile, "__init__")
    def profile_the_host(original: Any, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs | {"use_device": None, "use_cpu": True})

    @wrap(triton.testing, "nvsmi")
    def read_clocks(original: Any, attrs: list[str]) -> Any:
        clocks = {"sm": target.model.clock_mhz, "memory": target.model.memory_clock_khz // 1000}
        kinds = [name.rpartition(".")[2] for name in attrs]
        return [clocks[kind] for kind in kinds] if clocks.keys() >= set(kinds) else original(attrs)
