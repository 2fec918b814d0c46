"""`FakeCudaMode` for models too large for the CPU: floating-point tensors have a shape and no memory.

Small integer tensors stay real, because programs read them to choose what to launch: lengths, offsets, labels. So do
small floats on the host that are not made as weights are, such as a schedule of dropout rates.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental import _config as fx_config
from torch.utils.data._utils import collate

from ktool.compat.no_gpu import cuda_operators
from ktool.compat.no_gpu.cuda_mode import FakeCudaMode, is_inside_torch, module_of
from ktool.compat.no_gpu.made_up_values import make_up
from ktool.compat.no_gpu.tensor_marks import is_host, map_tensors, mark, storage_of, tensors_in, without_cuda_mode
from ktool.compat.patching import wrap

_LARGEST_REAL = 1 << 22  # elements
_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"}
_READS |= {f"__{name}__" for name in ("bool", "int", "float", "index", "array", "format", "contains")}
# Their result's shape depends on the values of a real argument, which they accept beside a meta one.
_MIXED = {"__getitem__", "__setitem__", "repeat_interleave", "_pack_padded_sequence"}
_ON_THE_TENSOR_ITSELF = {"__get__", "__set__", "_has_compatible_shallow_copy_type"}
_GIVEN_VALUES = {"tensor", "as_tensor", "asarray", "arange", "linspace", "logspace"}
_META_KERNELS = re.compile(r"torch\.(_decomp|_meta_registrations|_prims$|_prims_common|_refs)")
_NO_META_KERNEL = re.compile(r"aten::\S+ attempted to run this operator with Meta tensors")


class MetaCudaMode(FakeCudaMode):
    dispatch_keys = ("CPU", "Meta")

    def __init__(
        self,
        on_made_up_value: Callable[[bool], None],
        on_skipped_operator: Callable[[str], None],
        on_read: Callable[[], None],
    ) -> None:
        """`on_read` is called when the program reads values that do not exist, and is given zeros."""
        super().__init__(on_made_up_value, on_skipped_operator)
        self._on_read = on_read
        fx_config.meta_nonzero_assume_all_nonzero = True
        _send_without_memory()
        _give_addresses()

    def is_truly_meta(self, tensor: Any) -> bool:
        return False

    def is_in_a_kernel(self, frame: Any) -> bool:
        """Meta kernels are written in Python, and the backward pass calls them under this mode."""
        while frame and is_inside_torch(module := module_of(frame)):
            if _META_KERNELS.match(module):
                return True
            frame = frame.f_back
        return False

    def compute(self, function: Any, args: Any, kwargs: dict[str, Any], *, on_host: bool, placed: bool) -> Any:
        name, inputs = getattr(function, "__name__", ""), tensors_in((args, kwargs))
        any_meta = any(tensor.is_meta for tensor in inputs)
        if any_meta and name in _READS:
            # Equality is usually the shortcut that launches less.
            return self._on_zeros((lambda *_, **__: False) if name in ("equal", "allclose") else function, args, kwargs)
        if name in _ON_THE_TENSOR_ITSELF:
            return function(*args, **kwargs)
        if any_meta and name == "isfinite":  # A guard against NaN must not skip the step.
            finite = torch.ones((), dtype=torch.bool, device="cpu").expand(inputs[0].shape)
            return finite.contiguous() if finite.numel() <= _LARGEST_REAL else finite
        if _is_factory(function, inputs, placed=placed) or (placed and not any_meta):
            # Try it without memory first, to learn whether the result is worth having.
            shaped = function(*map_tensors(_with_gradient_on_meta, args), **kwargs, device="meta")
            has_values = on_host and (name in _GIVEN_VALUES or (name == "to" and not any_meta))
            is_real = _stays_real(shaped, on_host, has_values=has_values and not shaped.requires_grad)
            return function(*args, **kwargs, device="cpu") if is_real else shaped
        if any_meta and (skipped := cuda_operators.name_if_only_cuda_runs(function)):
            self._on_skipped_operator(skipped)  # Its fake answers for it here, and no error tells of that.
        given = map_tensors(_beside_meta, (args, kwargs)) if any_meta and name not in _MIXED else (args, kwargs)
        try:
            result = function(*given[0], **given[1], **({"device": "meta"} if placed else {}))
        except NotImplementedError as error:
            if not _NO_META_KERNEL.search(str(error)):
                raise
            # Inductor's code passes `out`. The other such operators have shapes that depend on values.
            result = kwargs["out"] if "out" in kwargs else self._on_zeros(function, args, kwargs)
        return map_tensors(lambda tensor: _settled(tensor, on_host, inputs), result)

    def _on_zeros(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._on_read()
        args, kwargs = map_tensors(lambda tensor: _moved(tensor, "cpu") if tensor.is_meta else tensor, (args, kwargs))
        return function(*args, **kwargs)


def _is_factory(function: Any, inputs: list[Any], *, placed: bool) -> bool:
    name = getattr(function, "__name__", "")
    if inputs:
        is_plain = len(inputs) == 1 and type(inputs[0]) in (torch.Tensor, torch.nn.Parameter)
        return is_plain and (name.endswith("_like") or name.startswith("new_"))
    return placed or function in torch.utils._device._device_constructors()


def _stays_real(tensor: Any, on_host: bool, *, has_values: bool) -> bool:
    if (tensor.is_floating_point() or tensor.is_complex()) and not (on_host and has_values):
        return on_host and tensor.numel() == 1  # such as an optimiser's step count, or a random draw
    storage = storage_of(tensor)
    return storage is None or storage.nbytes() <= _LARGEST_REAL * tensor.element_size()


def _settled(tensor: Any, on_host: bool, inputs: list[Any]) -> Any:
    if any(tensor is given for given in inputs) or storage_of(tensor) is None:
        return tensor
    if _stays_real(tensor, on_host, has_values=not tensor.is_meta) != tensor.is_meta:
        return tensor
    if not tensor.is_meta:
        return mark(_moved(tensor, "meta"), on_host=is_host(tensor))
    if tensor.is_floating_point():
        return tensor
    make_up([zeros := _moved(tensor, "cpu")], even_if_written=True)
    return zeros


def _beside_meta(tensor: Any) -> Any:
    return _moved(tensor, "meta") if not tensor.is_meta and (tensor.dim() or tensor.requires_grad) else tensor


def _with_gradient_on_meta(tensor: Any) -> Any:
    return _beside_meta(tensor) if tensor.requires_grad else tensor


def _moved(tensor: Any, device: str) -> Any:
    """To the meta device, or from it as zeros."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return _Move.apply(tensor, device)
    return tensor.to("meta") if device == "meta" else torch.zeros_like(tensor, device="cpu")


class _Move(torch.autograd.Function):  # type: ignore[misc]
    """The backward pass of `Tensor.to` would copy values out of a meta tensor."""

    @staticmethod
    def forward(context: Any, tensor: Any, device: str) -> Any:
        context.source = tensor.device.type
        return _moved(tensor, device)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        with without_cuda_mode():
            return _moved(gradient, context.source), None


def _send_without_memory() -> None:
    """To torch's own code these tensors seem to be on the CPU, so it would pickle or share their storage."""

    @wrap(torch.Tensor, "_reduce_ex_internal")
    def reduce(original: Any, /, *args: Any) -> Any:
        with without_cuda_mode():
            return original(*args)

    collate.default_collate_fn_map[torch.Tensor] = lambda batch, **_: torch.stack(batch)


def _give_addresses() -> None:
    """Libraries find tied weights by their storages' addresses, and every meta storage has the address 0."""
    stock = torch.UntypedStorage.data_ptr

    def data_ptr(storage: Any) -> int:
        lacks_one = storage.device.type == "meta" and not is_inside_torch(module_of(sys._getframe(1)))
        return int(storage._cdata << 8 if lacks_one else stock(storage))

    torch.UntypedStorage.data_ptr = data_ptr
