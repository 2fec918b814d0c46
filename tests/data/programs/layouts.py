"""Prints the dtype and strides of results that decide which variants later kernels need."""
import json

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tuned

x, w = torch.rand(8, 64, device="cuda", dtype=torch.bfloat16), torch.rand(64, 64, device="cuda")
with torch.autocast("cuda", torch.bfloat16):
    results = {
        "matmul": w @ w, "linalg.matmul": torch.linalg.matmul(w, w), "linear": F.linear(x, w), "add": x + w[:8],
        "softmax": x.softmax(-1), "softmin": F.softmin(x, -1), "normalize": F.normalize(x), "reciprocal": 1 / x,
        "pow": x**2, "sum": x.sum(0), "mean": x.mean(0), "gelu": F.gelu(x), "layer_norm": F.layer_norm(x, (64,)),
        "norm": torch.linalg.norm(x), "interpolate": F.interpolate(x[None], scale_factor=2.0),
        "cross_entropy": F.cross_entropy(x, torch.zeros(8, dtype=torch.long, device="cuda")),
    }
for dtype in (torch.float16, torch.float32):
    q = torch.rand(2, 32, 4, 64, device="cuda", dtype=dtype).transpose(1, 2)
    results[f"attention {dtype}"] = F.scaled_dot_product_attention(q, q, q, is_causal=True)
    results[f"contiguous attention {dtype}"] = F.scaled_dot_product_attention(*[q.contiguous()] * 3)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        results[f"efficient attention {dtype}"] = F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
results["grad"] = torch.func.grad(lambda v: v.square().sum())(w)
tuned.launch(tuned.scale, w, out := torch.empty_like(w))
results["sampled"] = torch.multinomial(out, 1)
print("layouts", json.dumps({name: [str(t.dtype), t.stride(), t.is_cuda] for name, t in results.items()}))
