"""Described values made real: tensors, dtypes, descriptors and functions."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ktool.compat.values import descriptor, live
from ktool.dtypes import DType
from ktool.errors import InputError, reading
from ktool.inputs.expressions import FunctionName
from ktool.inputs.loading import load
from ktool.inputs.tensors import Buffer, Descriptor, Tensor

# Small enough to be a safe index into most things, and varied enough to show a wrong result.
_DEFAULT_INTEGERS = (0, 8)


def materialise(values: Mapping[str, Any], device: str, folder: Path) -> dict[str, Any]:
    """Tensors that share a buffer share memory."""
    extents: dict[Buffer, int] = {}
    for tensor in _tensors_in(tuple(values.values())):
        extents[tensor.buffer] = max(extents.get(tensor.buffer, 0), tensor.extent)
    memory: dict[Buffer, Any] = {}

    def real(value: Any) -> Any:
        match value:
            case Tensor(dtype, shape, strides, start, buffer):
                if buffer not in memory:
                    memory[buffer] = _filled(buffer, dtype, extents[buffer], device)
                return memory[buffer].as_strided(shape, strides, start)
            case DType():
                return live(f"tl.{value.triton}")
            case Descriptor(tensor, block_shape):
                base = real(tensor)
                return descriptor(base, base.shape, base.stride(), block_shape)
            case FunctionName(source):
                return load(source, folder)
        return tuple(map(real, value)) if type(value) is tuple else value

    made = {}
    for name, value in values.items():
        with reading(name):
            try:
                made[name] = real(value)
            except (RuntimeError, AssertionError, TypeError, ValueError, AttributeError, OverflowError) as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                raise InputError(f"it cannot be made: {cause}. Check its dtype, shape and strides.") from None
    return made


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Descriptor):
        yield from _tensors_in(value.tensor)
    elif type(value) is tuple:
        for item in value:
            yield from _tensors_in(item)


def _filled(buffer: Buffer, dtype: DType, length: int, device: str) -> Any:
    kind = getattr(torch, dtype.torch)
    if device == "meta":
        return torch.empty(length, dtype=kind, device=device)
    match buffer.fill, buffer.bounds:
        case "full", (value,):
            values = torch.full((length,), value, dtype=kind, device=device)
        case "arange", (start, step):
            values = torch.arange(length, device=device) * step + start
        case "uniform", (low, high):
            values = torch.rand(length, device=device) * (high - low) + low
        case "random", _ if dtype.is_float:
            values = torch.randn(length, device=device)
        case _, bounds:
            low, high = bounds or ((0, 2) if kind is torch.bool else _DEFAULT_INTEGERS)
            values = torch.randint(low, high, (length,), device=device)
    return values.to(kind)
