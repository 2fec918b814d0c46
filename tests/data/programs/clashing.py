"""A kernel whose callees cannot all be put in one module as they are."""
import collections

import triton
import triton.language as tl

from helpers import twice as their_twice

WIDE = tl.constexpr(tl.float64)
SHIFT = tl.constexpr(7.0)
Span = collections.namedtuple("Span", ["low", "high"])
SPAN = tl.constexpr(Span(-5.0, 123.0))


def multiplier(gain):
    GAIN = tl.constexpr(gain)

    @triton.jit
    def multiply(v):
        return v * GAIN

    return multiply


GAIN = tl.constexpr(11.0)
tripled = multiplier(3.0)


@triton.jit
def twice(v):
    return v * GAIN + SHIFT


@triton.jit
def main(x, tensor):
    v = GAIN * tripled(their_twice(twice(tl.load(x).to(WIDE))))
    tl.store(tensor, tl.minimum(v, SPAN.value[1]))
