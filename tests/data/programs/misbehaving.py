"""MODE 1 aborts the compiler, 2 makes it exit and 3 hangs it."""
import triton
import triton.language as tl

print("this module prints on import")


@triton.constexpr_function
def misbehave(mode):
    import os as system, time as clock  # Triton refuses a global module's functions

    if mode == 1:
        system.abort()
    if mode == 2:
        system._exit(7)
    if mode == 3:
        clock.sleep(600)
    return mode


@triton.jit
def fill(x, MODE: tl.constexpr):
    tl.store(x, misbehave(MODE))
