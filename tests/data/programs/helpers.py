import triton
import triton.language as tl

SHIFT = tl.constexpr(2.0)


class Limits:
    LOW = tl.constexpr(-3.0)


@triton.jit
def twice(v):
    return v + v


@triton.jit
def relu(v):
    return tl.maximum(v, 0.0)
