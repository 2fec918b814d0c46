"""Kernels with every kind of argument, callee and decorator order."""
import enum

import triton
import triton.language as tl
from triton.language.extra import libdevice

import helpers
from helpers import twice as doubled


class Mode(enum.Enum):
    PLAIN = 0
    SHIFTED = 1


MODE = tl.constexpr(Mode.SHIFTED)


@triton.constexpr_function
def rounded_up(n):
    return 1 << (n - 1).bit_length()


@triton.constexpr_function
def padded(n):
    return rounded_up(n)


@triton.jit(do_not_specialize=["n"])
def mixed(pair, out, bias, n, negate, scale, KIND: tl.constexpr, NAME: tl.constexpr, FN: tl.constexpr,
          SHAPE: tl.constexpr, WIDTH: tl.constexpr = 20):
    i = tl.arange(0, padded(WIDTH))
    v = tl.load(pair[0] + i * pair[1], mask=i < n) * scale + SHAPE[1]
    if bias is not None:
        v += tl.load(bias + i, mask=i < n)
    if negate:
        v = -v
    if NAME == "tanh":
        v = libdevice.tanh(v)
    if MODE.value == 1:
        v = tl.maximum(v + helpers.SHIFT, helpers.Limits.LOW)
    tl.store(out + i, FN(doubled(helpers.twice(v))).to(KIND), mask=i < n)


def drop_large(configs, named, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] <= {**named, **kwargs}["n"]]


@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.autotune([triton.Config({"BLOCK": b}) for b in (64, 128, 4096)], key=["n", "HAS_BIAS"],
                 prune_configs_by={"early_config_prune": drop_large})
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def nested(x, bias, n, HAS_BIAS: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i) if EVEN else tl.load(x + i, mask=i < n)
    tl.store(x + i, v + tl.load(bias) if HAS_BIAS else v + 1, mask=i < n)


def closed_over(gain):
    GAIN = tl.constexpr(gain)

    @triton.jit
    def scaled(x):
        tl.store(x, tl.load(x) * GAIN)

    return scaled


scaled = closed_over(4)


def launch_all(x, out):
    mixed[(1,)]((x, 2), out, None, 16, True, 0.5, tl.float16, "tanh", helpers.relu, (2, 3))
    nested[lambda meta: (triton.cdiv(192, meta["BLOCK"]),)](x, None, 192)
    scaled[(1,)](x)
