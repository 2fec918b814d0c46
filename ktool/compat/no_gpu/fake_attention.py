"""`scaled_dot_product_attention` for fake CUDA tensors.

torch asks the driver which fused kernel it can use, and with no driver it silently takes the unfused path. The choice
shapes the kernels that Inductor generates around it, so it is made here from the target, by the rules of torch 2.11.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ktool.compat.versions import torch_version

_aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_ALIGNMENT = 8
_LESS_SHARED_MEMORY = ((8, 6), (8, 7), (8, 9), (12, 0), (12, 1))  # too little for some of FlashAttention's gradients
_STOCK_ORDER = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.CUDNN_ATTENTION]
_LEAST_PREFERRED_CUDNN = 91501


@dataclass(frozen=True)
class _Attention:
    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def inputs(self) -> tuple[Any, Any, Any]:
        return self.query, self.key, self.value

    @property
    def needs_gradient(self) -> bool:
        return bool(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.inputs))

    def allows(self, backend: Any) -> bool:
        flags, capability = torch.backends.cuda, torch.cuda.get_device_capability()
        if backend == SDPBackend.MATH or not self._is_fusable():
            return bool(backend == SDPBackend.MATH and flags.math_sdp_enabled())
        width, value_width = self.query.shape[-1], self.value.shape[-1]
        is_half = self.query.dtype in _HALVES
        heads, key_heads, value_heads = (tensor.shape[1] for tensor in self.inputs)
        same_heads = heads == key_heads == value_heads
        if backend == SDPBackend.EFFICIENT_ATTENTION:
            multiple = 8 if is_half else 4
            fits = self.query.dtype != torch.float64 and width % multiple == 0 and value_width % multiple == 0
            return bool(flags.mem_efficient_sdp_enabled() and same_heads and fits)
        is_grouped = self.enable_gqa and heads % key_heads == 0 and heads % value_heads == 0
        if not (is_half and capability >= (8, 0) and (same_heads or is_grouped)):
            return False
        if backend == SDPBackend.FLASH_ATTENTION:
            is_square = not self.is_causal or self.query.shape[2] == self.key.shape[2]
            fits = width == value_width and width <= 256 and key_heads == value_heads
            if self.needs_gradient and capability in _LESS_SHARED_MEMORY and width > 192:
                fits = fits and width > 224 and not self.dropout_p
            return bool(flags.flash_sdp_enabled() and self.attn_mask is None and is_square and fits)
        is_deepseeks = capability[0] == 10 and (width, value_width) == (192, 128) and _cudnn_version() >= 91100
        widest = 256 if is_deepseeks or (capability == (9, 0) and _cudnn_version() >= 91000) else 128
        fits = all(size % _ALIGNMENT == 0 and size <= widest for size in (width, value_width))
        fits = fits and self.key.shape[2] != 1
        fits = fits and not (self.dropout_p and self.query.shape[2] == 1) and self._mask_suits_cudnn()
        fits = fits and (torch.__version__ < (2, 14) or float(self.dropout_p * 16).is_integer())
        is_allowed = flags.cudnn_sdp_enabled() and not torch.are_deterministic_algorithms_enabled()
        return bool(backend == SDPBackend.CUDNN_ATTENTION and is_allowed and fits and not torch.version.hip)

    def by(self, backend: Any) -> Any:
        mask, needs_gradient = self._additive_mask(backend), self.needs_gradient
        if backend == SDPBackend.FLASH_ATTENTION:
            width = self.query.shape[-1]
            scale = 1 / math.sqrt(width) if self.scale is None else self.scale
            padded = map(_padded, self.inputs)
            result = _aten._scaled_dot_product_flash_attention(*padded, self.dropout_p, self.is_causal, scale=scale)[0]
            return result if result.shape[-1] == width else result[..., :width]
        if backend == SDPBackend.CUDNN_ATTENTION:
            operator = _aten._scaled_dot_product_cudnn_attention
        else:
            operator = _aten._scaled_dot_product_efficient_attention
            if mask is not None:
                is_aligned = mask.stride(-1) == 1 and all(step % _ALIGNMENT == 0 for step in mask.stride()[:-1])
                mask = mask if is_aligned else _padded(mask, always=True)[..., : mask.shape[-1]]
                mask = mask.expand(*self.query.shape[:3], self.key.shape[2])
        return operator(*self.inputs, mask, needs_gradient, self.dropout_p, self.is_causal, scale=self.scale)[0]

    def _is_fusable(self) -> bool:
        # A learned bias that has been permuted is the usual mask whose last stride is not 1.
        if self.attn_mask is not None and self.attn_mask.stride(-1) != 1:
            return False
        return all(tensor.dim() == 4 and tensor.stride(-1) == 1 for tensor in self.inputs) and bool(
            self.query.shape[0] == self.key.shape[0] == self.value.shape[0]
        )

    def _mask_suits_cudnn(self) -> bool:
        return self.attn_mask is None or (self.attn_mask.dim() in (2, 4) and not self.attn_mask.requires_grad)

    def _additive_mask(self, backend: Any) -> Any:
        mask = self.attn_mask
        if mask is None or mask.dtype != torch.bool:
            return mask
        lowest = torch.finfo(torch.float16).min if backend == SDPBackend.CUDNN_ATTENTION else -math.inf
        return torch.where(mask, 0.0, torch.scalar_tensor(lowest, dtype=self.query.dtype, device=mask.device))


def _padded(tensor: Any, *, always: bool = False) -> Any:
    excess = tensor.shape[-1] % _ALIGNMENT
    return torch.nn.functional.pad(tensor, (0, _ALIGNMENT - excess)) if always or excess != 0 else tensor


def _order() -> list[Any]:
    order = [SDPBackend(number) for number in torch._C._get_sdp_priority_order()]
    if order[: len(_STOCK_ORDER)] != _STOCK_ORDER or torch.cuda.get_device_capability()[0] not in (9, 10):
        return order
    return [SDPBackend.CUDNN_ATTENTION, *order] if _cudnn_version() >= _LEAST_PREFERRED_CUDNN else order


def _cudnn_version() -> int:
    major, minor, patch = torch._C._cudnn.getRuntimeVersion() if hasattr(torch._C, "_cudnn") else (0, 0, 0)
    return int(major * 10000 + minor * 100 + patch)


def backend_for(*args: Any, **kwargs: Any) -> Any:
    """The one that CUDA would use for these arguments of `scaled_dot_product_attention`."""
    return _choose(_Attention(*args, **kwargs))


def _choose(call: _Attention) -> Any:
    return next(filter(call.allows, _order()), SDPBackend.MATH)


def attend_eagerly(query: Any, *args: Any, **kwargs: Any) -> Any:
    """Whichever backend the script asks for, and with the memory layout that CUDA's would give."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        result = torch.nn.functional.scaled_dot_product_attention(query, *args, **kwargs)
    if query.is_nested:
        return result
    backend, width = backend_for(query, *args, **kwargs), result.shape[-1]
    if backend == SDPBackend.MATH:
        return result.clone(memory_format=torch.contiguous_format)
    if backend == SDPBackend.FLASH_ATTENTION and width % _ALIGNMENT:
        return _padded(result.contiguous())[..., :width]
    is_like_the_query = backend != SDPBackend.EFFICIENT_ATTENTION
    order = sorted(range(4), key=lambda dim: -query.stride(dim)) if is_like_the_query else [0, 2, 1, 3]
    laid_out = result.permute(order).clone(memory_format=torch.contiguous_format)
    return laid_out.permute([order.index(dim) for dim in range(4)])


def choose_attention_as_cuda_would(on_other_rules: Callable[[], None]) -> None:
    """`on_other_rules` is called for a choice that this torch, or HIP, may make in another way."""
    operator, composite = _aten.scaled_dot_product_attention.default, torch._C.DispatchKey.CompositeImplicitAutograd

    def attend(*args: Any, **kwargs: Any) -> Any:
        call = _Attention(*args, **kwargs)
        if call.query.is_cuda and (torch.version.hip or torch_version() != (2, 11)):
            on_other_rules()
        backend = _choose(call) if call.query.is_cuda else SDPBackend.MATH
        if backend == SDPBackend.MATH:
            return operator._op_dk(composite, *args, **kwargs)
        return call.by(backend)

    operator.py_kernels.pop(composite, None)
    operator.py_impl(composite)(attend)
