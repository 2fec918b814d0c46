"""A small project for the tests of the pipeline."""
import torch
import triton
import triton.language as tl


@triton.jit
def offset():
    return 1.0


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128, 256)], key=["n"])
@triton.jit
def shift(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + offset(), mask=i < n)


def launch(x, out):
    shift[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel())


def main(device):
    for n in (512, 4096):
        x = torch.zeros(n, device=device)
        launch(x, torch.empty_like(x))


if __name__ == "__main__":
    main("cuda")
