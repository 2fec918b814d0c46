"""A gated MLP whose matmuls run in float8, scaled by tensor, through an autograd function under torch.compile."""
import torch
from torch import nn


def quantised(x, dtype):
    scale = x.abs().amax().float().clamp(min=1e-12) / torch.finfo(dtype).max
    return (x / scale).to(dtype), scale


def product(a, b, dtype):
    (a, of_a), (b, of_b) = quantised(a.contiguous(), dtype), quantised(b.t().contiguous(), torch.float8_e4m3fn)
    return torch._scaled_mm(a, b.t(), of_a, of_b, out_dtype=torch.bfloat16)


class Float8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return product(x, weight.t(), torch.float8_e4m3fn)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return product(grad, weight, torch.float8_e5m2), product(grad.t(), x, torch.float8_e5m2)


@torch.compile
def loss_of(x):
    gate, value = Float8Linear.apply(norm(x), up.weight).chunk(2, -1)
    return (x + Float8Linear.apply(nn.functional.silu(gate) * value, down.weight)).float().square().mean()


torch.manual_seed(0)
on_the_gpu = {"device": "cuda", "dtype": torch.bfloat16}
norm, up, down = nn.RMSNorm(256, **on_the_gpu), nn.Linear(256, 1024, **on_the_gpu), nn.Linear(512, 256, **on_the_gpu)
loss = loss_of(torch.randn(512, 256, **on_the_gpu))
loss.backward()
print(f"checksum {loss.item():.2f}")
