"""Triton's and torch's values as plain data, and back."""

import enum
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable


def plain(value: Any) -> Any:
    """`value` as JSON holds it. Values that compile differently stay different."""
    if isinstance(value, tl.constexpr):
        return plain(value.value)
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, tl.dtype):
        return repr(value).replace("triton.language", "tl")
    if isinstance(value, JITCallable | type):
        return value.__name__
    if dtype := dtype_name(value):
        return dtype
    return type(value).__name__ if " at 0x" in repr(value) else str(value)


def plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in values.items()}


def live(value: Any) -> Any:
    """The reverse of `plain`, for the values that a manifest can put in a config."""
    if isinstance(value, list):
        return tuple(live(item) for item in value)
    if isinstance(value, str) and value.startswith("tl.") and isinstance(getattr(tl, value[3:], None), tl.dtype):
        return getattr(tl, value[3:])
    return value


def tensor_of(value: Any) -> Any:
    """The torch tensor behind a tensor, a descriptor or a wrapper such as `triton.reinterpret` makes; else None."""
    if hasattr(value, "untyped_storage") and hasattr(value, "storage_offset"):
        return value
    if not (is_descriptor(value) or hasattr(value, "data_ptr")):
        return None
    held = (tensor_of(inner) for inner in getattr(value, "__dict__", {}).values() if hasattr(inner, "data_ptr"))
    return next((tensor for tensor in held if tensor is not None), None)


def dtype_name(value: Any) -> str | None:
    """`float16` and the like, for whatever is passed as a pointer or a descriptor."""
    holder = value.base if is_descriptor(value) else value
    return str(holder.dtype).removeprefix("torch.") if hasattr(holder, "data_ptr") else None


def is_descriptor(value: Any) -> bool:
    return hasattr(value, "block_shape") and hasattr(value, "base")


def triton_dtype(spelling: str) -> Any:
    """`spelling` is as in a signature, like `fp16`."""
    return tl.dtype(spelling)


def descriptor(base: Any, shape: Sequence[int], strides: Sequence[int], block_shape: Sequence[int]) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor(base, shape, strides, list(block_shape))


def without_addresses(text: str) -> str:
    """An object's default `repr` has its address, which differs from process to process."""
    return re.sub(r" at 0x[0-9a-f]+", "", text)
