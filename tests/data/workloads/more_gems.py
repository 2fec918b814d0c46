"""FlagGems, called directly: generated pointwise kernels, reductions, a batched product and dropout."""
import flag_gems
import torch

torch.manual_seed(9)
a, b = (torch.randn(96, 256, device="cuda", dtype=torch.float16) for _ in range(2))
results = [
    flag_gems.add(a, b),
    flag_gems.gelu(a[:, 1:]),
    flag_gems.softmax(a, -1),
    flag_gems.rms_norm(a, (256,), b[0]),
    flag_gems.sum_dim(a, [1]),
    flag_gems.argmax(a, 1),
    flag_gems.cumsum(a, 1),
    flag_gems.bmm(a.view(2, 48, 256), b.view(2, 48, 256).transpose(1, 2)),
    flag_gems.dropout(a, 0.25)[0],
]
print("checksum", *(f"{t.float().abs().sum().item():.4e}" for t in results))
