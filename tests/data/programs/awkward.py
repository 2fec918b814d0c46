"""Autotuned launches that are hard to send to another process. There is no main guard, on purpose."""
import threading

import torch
import triton
import triton.language as tl

print("started")
CONFIGS = [triton.Config({"BLOCK": block}) for block in (64, 128, 256)]
grid = lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)


@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def overlapping(first, second, out, n, BLOCK: tl.constexpr):
    """BLOCK=64 is wrong only because `first` and `second` are the same memory."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    before = tl.load(second + i, mask=i < n, volatile=True)
    tl.store(first + i, tl.load(first + i, mask=i < n) + 1, mask=i < n)
    tl.debug_barrier()
    tl.store(out + i, tl.load(second + i, mask=i < n, volatile=True) if BLOCK == 64 else before, mask=i < n)


@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def through_table(table, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    data = tl.load(table + 1).to(tl.pointer_type(tl.float32))
    tl.store(data + i, tl.load(data + i, mask=i < n) + 1, mask=i < n)


lock = threading.Lock()


def locked_hook(args):
    with lock:
        pass


@triton.autotune([triton.Config({"BLOCK": block}, pre_hook=locked_hook) for block in (64, 128)], key=["n"])
@triton.jit
def unsendable(data, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + i, tl.load(data + i, mask=i < n) + 1, mask=i < n)


@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def disputed(data, scratch, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(data + i, tl.load(data + i, mask=i < n) + 1, mask=i < n)
    tl.store(scratch, BLOCK)


pool, out = torch.zeros(1100, device="cuda"), torch.empty(1000, device="cuda")
overlapping[grid](pool[100:], pool.view(11, 100)[1:], out, 1000)
assert pool.sum() == 1000 and out.sum() == 0
data = torch.zeros(1000, device="cuda")
through_table[grid](torch.tensor([0, data.data_ptr()], device="cuda"), 1000)
unsendable[grid](data, 1000)
disputed[grid](data, torch.zeros(1, dtype=torch.int32, device="cuda"), 1000)
assert torch.equal(data, torch.full_like(data, 3))
