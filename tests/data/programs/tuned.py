"""Small autotuned kernels for the tests of tuning and serving."""
import triton
import triton.language as tl

hook_calls = []


def at_most_n(configs, named, **kwargs):
    return [config for config in configs if config.kwargs["BLOCK"] <= named["limit"]]


@triton.jit
def plain_scale(x, out, n, limit, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * 2, mask=i < n)


def configs(**options):
    return [triton.Config({"BLOCK": block}, **options) for block in (64, 128, 256)]


scale = triton.autotune(configs(), key=["n"], prune_configs_by={"early_config_prune": at_most_n})(plain_scale)
hooked_scale = triton.autotune(configs(pre_hook=lambda args: hook_calls.append(args["BLOCK"])), key=["n"])(plain_scale)


def launch(kernel, x, out, limit=1024):
    n = x.numel()
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, limit)


@triton.autotune(configs(), key=["n"])
@triton.jit
def with_scratch(x, out, scratch, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)
    tl.store(scratch, BLOCK)


@triton.jit
def slightly_off(x, out, n, ERROR: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(out + i, tl.load(x + i, mask=i < n) * (1 + ERROR), mask=i < n)


@triton.jit
def write_then_read(first, second, out):
    tl.store(first, 5.0)
    tl.debug_barrier()
    tl.store(out, tl.load(second))


def unchanged(x, **_):
    return {"out": x}


def five(out, **_):
    return {"out": out * 0 + 5}


def add_three(args, reset_only=False):
    args["total"].fill_(3)


def spoil(args, exception):
    args["total"].fill_(-1)


@triton.autotune(configs(), key=[], pre_hook=add_three, post_hook=spoil)
@triton.jit
def increment(total, BLOCK: tl.constexpr):
    tl.store(total, tl.load(total) + 1)


def four(total, **_):
    return {"total": total * 0 + 4}
