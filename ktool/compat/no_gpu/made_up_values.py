"""Plausible values for what skipped kernels would have computed, and noticing when a program goes by them.

Zeros would steer real programs: a normalised zero is a NaN, and a router sends equal rows to one expert. So floats get
noise. Integers stay zero, which is the one value that is safe as an index.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ktool.compat.no_gpu.tensor_marks import storage_of, tensors_in, without_cuda_mode

UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}

_FILLED = {name for kind in ("zeros", "ones", "full") for name in (kind, f"{kind}_like", f"new_{kind}")}
_FILLED |= {"zero_", "fill_"}
_PERIOD = 65521  # of the noise; a prime, so that the rows of a tensor differ
_LARGEST_FILLED = 1 << 30  # bytes
_CHECKS = {"isfinite": True, "isnan": False, "isinf": False, "_is_all_true": True}  # Distributions use the last.
_BRANCHES = {"__bool__", "is_nonzero", "equal", "allclose"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"}
_READS = {"item", "tolist", "numpy", "__int__", "__index__"}


def make_up(values: Iterable[Any], *, even_if_written: bool = False) -> None:
    """A kernel that got these arguments was skipped. Those that nothing has written yet are taken for its outputs."""
    with without_cuda_mode():
        for tensor in (value for value in values if type(value) in (torch.Tensor, torch.nn.Parameter)):
            if (storage := storage_of(tensor)) is None:
                continue
            blank = vars(storage).pop("blank", None)
            if blank or even_if_written:
                storage.is_made_up = True
            if blank == "uninitialised" and tensor.is_floating_point() and tensor.is_cpu:
                _fill(storage, tensor.dtype)


def made_up_like(tensor: Any) -> Any:
    """Call it with the mode suspended."""
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").zero_()
    made.untyped_storage().blank = "uninitialised"
    make_up([made])
    return made


def is_made_up(tensor: Any) -> bool:
    return getattr(storage_of(tensor), "is_made_up", False)


def _fill(storage: Any, dtype: Any) -> None:
    if storage.nbytes() > _LARGEST_FILLED or "_x2" in str(dtype):  # torch cannot convert to packed floats
        return
    # Through a tensor of its own, so that autograd sees no change to the program's.
    flat = torch.empty(0, dtype=dtype, device="cpu").set_(storage)
    whole = len(flat) // _PERIOD * _PERIOD
    flat[:whole].view(-1, _PERIOD).copy_(_noise())
    flat[whole:].copy_(_noise()[: len(flat) - whole])


@functools.cache
def _noise() -> Any:
    """The program's own random numbers must stay as they would be. The first is positive, as a loss is."""
    noise = torch.randn(_PERIOD, generator=torch._C.Generator().manual_seed(0), dtype=torch.float32, device="cpu")
    noise[0] = 1.0
    return noise


def follow(name: str, args: Any, kwargs: dict[str, Any], result: Any, on_use: Callable[[bool], None]) -> Any:
    """Carry the marks through one call of torch's, and return the result to go on with.

    `on_use` is called when a made-up value leaves torch, with whether it decides a branch or a shape.
    """
    inputs = tensors_in((args, kwargs))
    written = tensors_in(args[:1]) or inputs[:1] if _is_in_place(name) else tensors_in(kwargs.get("out"))
    for storage in _storages(written):
        vars(storage).pop("blank", None)
    if name in UNINITIALISED or name in _FILLED:
        for storage in _storages(tensors_in(result)):
            storage.blank = "uninitialised" if name in UNINITIALISED else "filled"
        return result
    if name.endswith("_like") or name.startswith("new_") or not any(map(is_made_up, inputs)):
        return result
    if name in _CHECKS:
        return torch.full_like(result, _CHECKS[name])
    if name in ("item", "__float__") and isinstance(result, float):
        return result if math.isfinite(result) else 1.0
    is_masked = name == "__getitem__" and any(t.dtype == torch.bool and is_made_up(t) for t in inputs[1:])
    if name in _BRANCHES or name in _SIZED_BY_VALUES or is_masked or (name == "where" and len(inputs) == 1):
        on_use(True)
    elif name in _READS and not inputs[0].is_floating_point():
        on_use(False)
    # A view of another argument, as `expand_as` gives, has that argument's values.
    given = set(map(id, _storages(inputs)))
    for storage in (*_storages(written), *(s for s in _storages(tensors_in(result)) if id(s) not in given)):
        storage.is_made_up = True
    return result


def _is_in_place(name: str) -> bool:
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__") and name != "requires_grad_")


def _storages(tensors: list[Any]) -> list[Any]:
    return [storage for storage in map(storage_of, tensors) if storage is not None]
