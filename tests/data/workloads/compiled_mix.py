"""Ways of using torch.compile: python compiled_mix.py [CASE]..."""
import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.utils.checkpoint import checkpoint


def rand(*shape, dtype=torch.float32, grad=False):
    return torch.randn(*shape).to("cuda", dtype).requires_grad_(grad)


@triton.jit
def square_kernel(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n)
    tl.store(out + i, value * value, mask=i < n)


def square(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    square_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), BLOCK=256)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.scale = scale
        return square(x) * scale

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.scale * ctx.saved_tensors[0] * grad, None


def dynamic():
    run, bias = torch.compile(lambda x, b: (x + b).tanh().softmax(-1).square().sum(0)), rand(96, grad=True)
    for rows in (32, 48, 200):
        run(rand(rows, 96, grad=True), bias).sum().backward()
    return bias.grad


def graphs():
    model = nn.Sequential(nn.Linear(64, 64), nn.SiLU(), nn.LayerNorm(64)).cuda()
    run = torch.compile(model, mode="reduce-overhead")
    for _ in range(4):
        model.zero_grad()
        run(rand(128, 64)).square().mean().backward()
    return model[0].weight.grad


def breaks():
    @torch.compile
    def run(x):
        y = x.sin() + torch.arange(x.shape[-1], device=x.device)
        if y.sum().item() > -1e30:
            y = y + torch.ones(8, 256, device="cuda") * torch.tensor(0.5, device="cuda")
        return y.cumsum(-1) if y.is_cuda else y

    return run(rand(8, 256))


def functions():
    opaque = torch.library.custom_op("mix::square", square, mutates_args=())
    opaque.register_fake(torch.empty_like)
    x = rand(4096, grad=True)
    torch.compile(lambda x, y: checkpoint(torch.cos, Square.apply(x, 3.0), use_reentrant=False) * opaque(y + 1))(
        x, rand(4096)).sum().backward()
    return x.grad


def optimiser():
    model = nn.Sequential(nn.Linear(128, 256), nn.Dropout(0.1), nn.GELU(), nn.Linear(256, 16)).cuda()
    adam = torch.optim.AdamW(model.parameters())
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.compile(lambda x: model(x).square().mean())(rand(64, 128))
    loss.backward()
    adam.step()
    return loss


def convolution():
    model = nn.Sequential(nn.Conv2d(8, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)).cuda()
    torch.compile(model)(rand(4, 8, 16, 16)).square().mean().backward()
    return model[0].weight.grad


def attention():
    def run(x, mask=None, **options):
        q, k, v = (x * 0.5).transpose(1, 2).chunk(3, -1)
        return F.scaled_dot_product_attention(q.sin(), k.cos(), v.tanh(), mask, **options).transpose(1, 2).flatten(2).exp()

    mask = torch.ones(128, 128, dtype=torch.bool).tril().cuda()
    total = 0
    for dtype, width, options in [(torch.bfloat16, 64, {"is_causal": True}), (torch.float32, 32, {}),
                                  (torch.float16, 128, {"mask": mask}), (torch.float16, 20, {}),
                                  (torch.float32, 64, {"mask": mask}), (torch.float64, 16, {})]:
        x = rand(2, 128, 4, 3 * width, dtype=dtype, grad=True)
        torch.compile(run, dynamic=False)(x, **options).sum().backward()
        total += x.grad.float().abs().sum()
    return total


def templates():
    a, b, bias = rand(256, 128, dtype=torch.float16), rand(128, 256, dtype=torch.float16), rand(256)
    return torch.compile(lambda a, b: ((a @ b).relu() * bias).softmax(-1), mode="max-autotune-no-cudagraphs")(a, b)


def recomputed():
    def block(q):
        sms = torch.cuda.get_device_properties(q.device).multi_processor_count
        return F.dropout(F.scaled_dot_product_attention(q.sin(), q, q, is_causal=True).cos() * sms)

    q = rand(2, 4, 128, 64, dtype=torch.bfloat16, grad=True)
    torch.compile(lambda q: checkpoint(block, q, use_reentrant=False), fullgraph=True)(q).sum().backward()
    return q.grad


def compiled_step():
    model = nn.Linear(64, 64).cuda()
    adam = torch.optim.AdamW(model.parameters())
    step = torch.compile(lambda: adam.step())
    for _ in range(2):
        model(rand(8, 64)).sum().backward()
        step()
    return model.weight


def flexible():
    from torch.nn.attention.flex_attention import flex_attention

    q = rand(2, 4, 256, 64, dtype=torch.float16, grad=True)
    torch.compile(flex_attention)(q, q * 2, q * 3, lambda score, b, h, i, j: score + (i - j) * 0.01).sum().backward()
    return q.grad


for name in sys.argv[1:] or ["dynamic", "graphs", "breaks", "functions", "optimiser", "convolution", "attention",
                             "recomputed", "compiled_step", "flexible"]:
    torch.manual_seed(7)
    print(name, f"{globals()[name]().float().abs().sum().item():.4e}")
