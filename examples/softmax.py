"""An ordinary autotuned kernel and a program that uses it. Nothing here knows about ktool."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4, 8)], key=["width"])
@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, mask=columns < width, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=columns < width)


def reference(x, **_):
    return {"out": x.softmax(-1)}


if __name__ == "__main__":
    for width in (1024, 4096):
        x = torch.randn(2048, width, device="cuda", dtype=torch.float16)
        out = torch.empty_like(x)
        softmax[(len(x),)](x, out, width, BLOCK=triton.next_power_of_2(width))
        print(f"width {width}: the rows sum to {out.float().sum(-1).mean().item():.3f}")
