"""A launch's arguments as a trace describes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TensorSpec:
    dtype: str  # as torch names it
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage: object  # tensors with the same one overlap

    @property
    def reach(self) -> int:
        """How many elements its storage needs."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (0 if 0 in self.shape else last + 1)


@dataclass(frozen=True)
class DescriptorSpec:
    base: TensorSpec
    shape: list[int]
    strides: list[int]
    block_shape: list[int]


def made(values: Iterable[Any]) -> list[Any]:
    """With real tensors, in a worker. Floats are random, and integers are zeros, since they may be indices."""
    import torch

    from ktool.compat.values import descriptor

    values = list(values)
    specs = [value.base if isinstance(value, DescriptorSpec) else value for value in values]
    tensors = [spec for spec in specs if isinstance(spec, TensorSpec)]
    memory: dict[tuple[object, str], Any] = {}

    def make(value: Any) -> Any:
        if isinstance(value, DescriptorSpec):
            return descriptor(make(value.base), value.shape, value.strides, value.block_shape)
        if not isinstance(value, TensorSpec):
            return value
        place, dtype = (value.storage, value.dtype), getattr(torch, value.dtype)
        if place not in memory:
            length = max(spec.reach for spec in tensors if (spec.storage, spec.dtype) == place)
            memory[place] = (torch.randn if dtype.is_floating_point else torch.zeros)(length, device="cuda").to(dtype)
        return memory[place].as_strided(value.shape, value.strides, value.offset)

    return list(map(make, values))
