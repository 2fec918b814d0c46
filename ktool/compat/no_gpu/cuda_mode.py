"""Tensors that are not on a GPU and say that they are, so that a program takes the branches it would take on one."""

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device, checkpoint

from ktool.compat.no_gpu import cuda_operators, made_up_values
from ktool.compat.no_gpu.autocast import cast_as_cuda_would
from ktool.compat.no_gpu.fake_attention import attend_eagerly, backend_for
from ktool.compat.no_gpu.tensor_marks import is_host, mark, storage_of, tensors_in, without_cuda_mode
from ktool.compat.no_gpu.torch_cuda import current_device, note_device
from ktool.compat.patching import wrap

# What torch's own Python code is told, since it would call into CUDA otherwise. The index tells it from the host.
_INSIDE_TORCH = torch.device("cpu", 0)
_TORCH_THAT_SEES_CUDA = (
    "torch.amp",
    "torch.cuda",
    "torch.optim",
    "torch.utils.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.pipelining",
    "torch.distributed.utils",
)

_QUESTIONS: dict[Any, Callable[[Any], Any]] = {
    torch.Tensor.device.__get__: lambda device: device,
    torch.Tensor.is_cuda.__get__: lambda device: device.type == "cuda",
    torch.Tensor.is_cpu.__get__: lambda device: device.type == "cpu",
    torch.Tensor.is_meta.__get__: lambda device: device.type == "meta",
    torch.Tensor.get_device: lambda device: device.index if device.type == "cuda" else -1,
}
_PASS_CALLS_ON = ("ktool.", "torch.overrides", "torch.functional", "torch._tensor", "torch._jit_internal")
_LARGEST_ZEROED = 1 << 30  # bytes
_PRODUCTS = (torch.mm, torch.addmm, torch.bmm, torch.baddbmm)
_UNTOUCHED = (torch.device, torch._C._nn._parse_to)


class FakeCudaMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Keeps "GPU" tensors on the CPU, where torch's own operators really run."""

    dispatch_keys: tuple[str, ...] = ("CPU",)  # of the devices where its tensors really are
    is_suspended = False  # while torch.compile works on fake tensors

    def __init__(self, on_made_up_value: Callable[[bool], None], on_skipped_operator: Callable[[str], None]) -> None:
        """`on_made_up_value` is called when the program uses one, with whether that decides a branch or a shape."""
        super().__init__()
        self._on_made_up_value, self._on_skipped_operator = on_made_up_value, on_skipped_operator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, caller = dict(kwargs or {}), sys._getframe(1)
        if function in _UNTOUCHED or self.is_in_a_kernel(caller):
            return function(*args, **kwargs)
        if function in _QUESTIONS:
            return _QUESTIONS[function](self._device_of(args[0], module_of(caller)))
        if function is torch.Tensor.type and len(args) == 1 and not kwargs and not is_host(args[0]):
            return f"torch.cuda.{args[0].type().rpartition('.')[2]}"
        if function is torch.Tensor.is_pinned:
            return getattr(storage_of(args[0]), "is_page_locked", False)
        is_pinned = function is torch.Tensor.pin_memory or kwargs.get("pin_memory")
        function, args, destination = _without_destination(function, args, kwargs)
        inputs = tensors_in((args, kwargs))
        if destination is not None and destination.type == "meta":
            return function(*args, **kwargs, device=destination)
        on_host = all(map(is_host, inputs)) if destination is None else destination == torch.device("cpu")
        if not on_host and torch.is_autocast_enabled("cuda"):
            args, kwargs = cast_as_cuda_would(function, args, kwargs)
        if function is torch._fused_sdp_choice and not on_host:
            return backend_for(*args, **kwargs).value
        if function is torch.nn.functional.scaled_dot_product_attention and not on_host:
            function = attend_eagerly
        try:
            result = self._compute_anyhow(function, args, kwargs, on_host=on_host, placed=destination is not None)
        except RuntimeError as error:
            if not (operator := cuda_operators.that_called_the_driver(function, error)):
                raise
            return cuda_operators.skip(operator, self._on_skipped_operator, *args, **kwargs)
        name = getattr(function, "__name__", "")
        # Every capture of a program must be the same. A large block comes from the system as untouched zeros.
        if name in made_up_values.UNINITIALISED and result.nbytes < _LARGEST_ZEROED:
            result.detach().zero_()
        result = made_up_values.follow(name, args, kwargs, result, self._note_use)
        if destination is not None and isinstance(result, torch.Tensor):
            crossed = is_host(result) != on_host and any(storage_of(result) is storage_of(t) for t in inputs)
            result = result.clone() if crossed else result
        for tensor in tensors_in(result) if on_host else ():
            mark(tensor, on_host=True)
            if is_pinned and (storage := storage_of(tensor)) is not None:
                storage.is_page_locked = True
        return result

    def _note_use(self, decides: bool) -> None:
        """torch's own checks of values decide no launch."""
        frame: Any = sys._getframe()
        while frame.f_back and module_of(frame).startswith(_PASS_CALLS_ON):
            frame = frame.f_back
        if not is_inside_torch(module_of(frame)):
            self._on_made_up_value(decides)

    def _compute_anyhow(self, function: Any, args: Any, kwargs: dict[str, Any], *, on_host: bool, placed: bool) -> Any:
        if function in _PRODUCTS and "out" in kwargs and any(map(made_up_values.is_made_up, tensors_in(args))):
            # Inductor's code calls these. A large model would spend minutes on values that mean nothing.
            made_up_values.make_up([kwargs["out"]], even_if_written=True)
            return kwargs["out"]
        try:
            return self.compute(function, args, kwargs, on_host=on_host, placed=placed)
        except RuntimeError as error:
            if not on_host and cuda_operators.stand_in_for_missing(error, self._on_skipped_operator):
                return self._compute_anyhow(function, args, kwargs, on_host=on_host, placed=placed)
            # An operator that only CUDA has for this dtype, or one that minds made-up values, as `multinomial` does.
            if _is_torchs_own(function) and (not on_host or any(map(made_up_values.is_made_up, tensors_in(args)))):
                with contextlib.suppress(RuntimeError, TypeError):
                    return cuda_operators.made_up_result(function, args, kwargs)
            raise

    def compute(self, function: Any, args: Any, kwargs: dict[str, Any], *, on_host: bool, placed: bool) -> Any:
        """Call `function`. If `placed`, it was given a device and needs another."""
        return function(*args, **kwargs, **({"device": "cpu"} if placed else {}))

    def _device_of(self, tensor: Any, asker: str) -> Any:
        if is_host(tensor):
            return torch.device("cpu")
        if self.is_truly_meta(tensor):
            return tensor.device
        sees_cuda = not is_inside_torch(asker) or asker.startswith(_TORCH_THAT_SEES_CUDA)
        return current_device() if sees_cuda else _INSIDE_TORCH

    def is_truly_meta(self, tensor: Any) -> bool:
        return bool(tensor.is_meta)

    def is_in_a_kernel(self, frame: Any) -> bool:
        """Whether `frame` is part of one of torch's operators. Those of the CPU are not written in Python."""
        return False

    def around(self, function: Any) -> Any:
        """`function`, run under this mode. torch suspends it for the length of each call that it has seen."""

        def in_cuda_mode(*args: Any, **kwargs: Any) -> Any:
            if self in torch.overrides._get_current_function_mode_stack():
                return function(*args, **kwargs)
            with self:
                return function(*args, **kwargs)

        return in_cuda_mode


def module_of(frame: Any) -> str:
    return str(frame.f_globals.get("__name__", ""))


def is_inside_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _is_torchs_own(function: Any) -> bool:
    is_operator = isinstance(function, torch._ops.OpOverload) and function.namespace == "aten"
    is_functional = getattr(function, "__module__", None) == "torch.nn.functional"
    return is_operator or is_functional or inspect.isbuiltin(function) or inspect.ismethoddescriptor(function)


def _without_destination(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Take the device out of a call, and out of `kwargs` in place. Every kind of move becomes `Tensor.to`."""
    destination = kwargs.pop("device", None)
    if "pin_memory" in kwargs:
        kwargs["pin_memory"] = False
    if function in (torch.Tensor.cuda, torch.Tensor.cpu):
        named = args[1] if len(args) > 1 else destination
        destination = "cpu" if function is torch.Tensor.cpu else "cuda" if named is None else named
        function, args = torch.Tensor.to, args[:1]
    elif function is torch.Tensor.pin_memory:
        function, args = torch.Tensor.clone, args[:1]
    elif function is torch.Tensor.type and len(args) > 1 and (kind := _typed_cuda_tensor(args[1])):
        function, args, destination = torch.Tensor.to, args[:1], "cuda"
        kwargs["dtype"] = kind.dtype
    elif function in (torch.Tensor.to, torch.Tensor.type_as):
        function = torch.Tensor.to
        for value in args[1:]:
            if isinstance(value, torch.Tensor):
                destination, kwargs["dtype"] = "cpu" if is_host(value) else "cuda", value.dtype
            elif isinstance(value, torch.dtype):
                kwargs["dtype"] = value
            elif not isinstance(value, bool | None):
                destination = value
        args = args[:1]
    elif destination is None and function in _device._device_constructors():
        destination = _device.CURRENT_DEVICE  # set by `torch.set_default_device` and `with torch.device(...)`
    if destination is None:
        return function, args, None
    destination = torch.device("cuda", destination) if isinstance(destination, int) else torch.device(destination)
    if destination.type == "cuda":
        note_device(destination)
    return function, args, destination


def _typed_cuda_tensor(kind: Any) -> Any:
    """The class, if `kind` is `torch.cuda.FloatTensor` or one of its kin, or names it."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        return getattr(torch.cuda, kind.removeprefix("torch.cuda."))
    return kind if isinstance(kind, type) and getattr(kind, "is_cuda", None) is True else None


def enter_for_good(cuda_mode: FakeCudaMode) -> None:
    """For the rest of this process's life, in every thread and in the backward pass."""
    torch.autograd._engine_run_backward = cuda_mode.around(torch.autograd._engine_run_backward)
    threading.Thread._bootstrap_inner = cuda_mode.around(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]

    # These make host tensors out of sight of the mode. The last ones are behind pickles and DataLoader workers.
    @wrap(torch, "from_numpy")
    @wrap(torch, "frombuffer")
    @wrap(torch._utils, "_rebuild_tensor")
    @wrap(torch._utils, "_rebuild_meta_tensor_no_storage")
    @wrap(torch.multiprocessing.reductions, "rebuild_meta_tensor")
    def on_the_host(original: Any, *args: Any, **kwargs: Any) -> Any:
        with without_cuda_mode():
            return mark(original(*args, **kwargs), on_host=True)

    torch.get_default_device = lambda: torch.empty(0).device

    # Checkpointing compares a tensor seen inside a call, where the mode is suspended, with one seen outside.
    describe = checkpoint._allowed_determinism_checks_to_fns["default"]
    checkpoint._allowed_determinism_checks_to_fns["default"] = lambda tensor: describe(tensor) | {"device": None}
    cuda_mode.__enter__()
