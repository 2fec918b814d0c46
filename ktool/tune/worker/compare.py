"""Comparing a config's outputs with the right ones. This runs in a worker."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ktool.model.launches import Checks

# About ten roundings' worth for the short types, and room for a different order of summation in the long ones.
_RTOL = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 3e-2}
# Masks such as -1e4 and -1e9 are at least this large, and lie so many powers of two above the real values.
_MASK_EXPONENT, _MASK_GAP = 13, 5
_CHUNK = 1 << 24
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size

_Pieces = Sequence[Any]  # of a flat tensor


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None
    floor: float  # no output is more exact than the arithmetic that led to it

    @classmethod
    def of(cls, checks: Checks, dtypes: Iterable[Any]) -> "Tolerance":
        coarsest = max((_RTOL.get(d, _RTOL[torch.bfloat16]) for d in dtypes if d.is_floating_point), default=0.0)
        return cls(checks.rtol, checks.atol, coarsest)

    def difference(
        self, name: str, got: Any, want: Any, initial: Any, has_dot: Callable[[], bool] = bool
    ) -> str | None:
        """A phrase about it, if `got` is not within `atol + rtol * |want|` of `want`."""
        found = self._difference(name, got, want, initial, self.floor)
        # A dot product rounds float32 operands to tf32, which is as coarse as float16.
        if found and self.floor == _RTOL[torch.float32] and has_dot():
            return self._difference(name, got, want, initial, _RTOL[torch.float16])
        return found

    def _difference(self, name: str, got: Any, want: Any, initial: Any, floor: float) -> str | None:
        wide = torch.float64 if got.element_size() > 2 else torch.float32
        wide = wide if got.dtype.is_floating_point else torch.int64
        gots, wants, initials = (tensor.reshape(-1).split(_CHUNK) for tensor in (got, want, initial))
        if not got.dtype.is_floating_point:
            count, example = _count(gots, wants, wide, torch.ne)
            if count and _is_rounded_otherwise(gots, wants, count, floor):
                return None
        else:
            rtol = max(_RTOL.get(got.dtype, 0.0), floor) if self.rtol is None else self.rtol
            # A sum that lands near zero carries the rounding of its terms, so the usual size of a result sets atol.
            atol = rtol * _typical(wants, initials, wide) if self.atol is None else self.atol
            count, example = _count(gots, wants, wide, _beyond(rtol, atol))
            if count and got.element_size() == 1 and self.rtol is None:
                # fp8 may be rounded the other way. That is one step, and it happens to about half the elements.
                steps = torch.finfo(got.dtype)
                one_step = _beyond(steps.eps, max(atol, steps.smallest_normal * steps.eps))
                if count <= 4 + 0.6 * _count(wants, initials, wide, torch.ne)[0]:
                    count, example = _count(gots, wants, wide, one_step)
        return f"`{name}` differs in {count:,} of {got.numel():,} elements, such as {example}" if count else None


def _is_rounded_otherwise(gots: _Pieces, wants: _Pieces, count: int, floor: float) -> bool:
    """Whether floats were quantised to int8, and a few fell the other way. No index or count is below -1."""
    if wants[0].dtype != torch.int8 or min(int(want.min()) for want in wants) >= -1:
        return False
    is_rare = count <= min(100 * floor, 0.25) * sum(map(len, wants))
    return is_rare and not _count(gots, wants, torch.int16, lambda got, want: (got - want).abs() > 1)[0]


def _beyond(rtol: float, atol: float) -> Callable[[Any, Any], Any]:
    return lambda got, want: ~torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)


def _count(gots: _Pieces, wants: _Pieces, wide: Any, is_off: Callable[[Any, Any], Any]) -> tuple[int, str]:
    """How many elements are off, and the first of them."""
    count, example = 0, ""
    for got, want in zip(gots, wants, strict=True):
        got, want = got.to(wide), want.to(wide)
        off = is_off(got, want)
        if number := int(off.sum()):
            count += number
            at = int(off.nonzero()[0])
            example = example or f"{got[at].item():.6g} for {want[at].item():.6g}"
    return count, example


def are_identical(got: Mapping[str, Any], want: Mapping[str, Any]) -> bool:
    return got.keys() == want.keys() and all(torch.equal(_bits(got[name]), _bits(want[name])) for name in got)


def cover_the_same_elements(got: Any, want: Any, initial: Any) -> bool:
    """Nearly so, because an element may be written with the value that it had."""
    by_both = by_either = 0
    pieces = (_bits(tensor).reshape(-1).split(_CHUNK) for tensor in (got, want, initial))
    for one, other, before in zip(*pieces, strict=True):
        by_both += int(((one != before) & (other != before)).sum())
        by_either += int(((one != before) | (other != before)).sum())
    return by_both >= 0.9 * by_either


def _bits(tensor: Any) -> Any:
    return tensor.view(_INTEGERS.get(tensor.element_size(), tensor.dtype))


def _typical(wanted: _Pieces, initial: _Pieces, wide: Any) -> float:
    """The mean magnitude of the elements that were written, less masks and other outliers. The rest may be anything."""

    def magnitudes(limit: float) -> Iterator[tuple[Any, Any]]:
        for want, before in zip(wanted, initial, strict=True):
            size = (want := want.to(wide)).abs()
            counts = (want != before.to(wide)) & (size < limit)
            yield size.where(counts, 0), counts

    def mean_and_largest(limit: float) -> tuple[float, float]:
        total, count, largest = 0.0, 0, 0.0
        for size, counts in magnitudes(limit):
            total, count = total + float(size.sum(dtype=torch.float64)), count + int(counts.sum())
            largest = max(largest, float(size.max())) if len(size) else largest
        return total / max(count, 1), largest

    mean, largest = mean_and_largest(math.inf)
    if largest < 2**_MASK_EXPONENT:
        return mean
    exponents: Counter[int] = Counter()
    for size, _ in magnitudes(math.inf):
        found, numbers = size[size > 0].double().log2().floor().unique(return_counts=True)
        exponents.update(dict(zip(map(int, found.tolist()), numbers.tolist(), strict=True)))
    below = 0
    for lower, upper in itertools.pairwise(sorted(exponents)):
        below += exponents[lower]
        if upper >= _MASK_EXPONENT and upper - lower >= _MASK_GAP and below * 100 >= exponents.total():
            return mean_and_largest(2.0**upper)[0]
    return mean
