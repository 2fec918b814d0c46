"""MODE 1 aborts the compiler, 2 makes it exit and 3 hangs it."""
import os
import time

import triton
import triton.language as tl

print("this module prints on import")


@triton.constexpr_function
def misbehave(mode):
    if mode == 1:
        os.abort()
    if mode == 2:
        os._exit(7)
    if mode == 3:
        time.sleep(600)
    return mode


@triton.jit
def fill(x, MODE: tl.constexpr):
    tl.store(x, misbehave(MODE))
