"""Liger's group norm, softmax, DyT, KL divergence, JSD, total variation and fused add-RMSNorm, forward and backward."""
import torch
from liger_kernel import transformers as liger
from liger_kernel.transformers.group_norm import LigerGroupNorm

torch.manual_seed(6)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


x, image, half = leaf(48, 320), leaf(4, 16, 40), leaf(2, 24, 256, dtype=torch.bfloat16)
log_p, q = x.log_softmax(-1), torch.rand(48, 320, device="cuda").softmax(-1)
normed, residual = liger.LigerFusedAddRMSNorm(256).to("cuda", torch.bfloat16)(half, half * 2)
losses = [
    LigerGroupNorm(16, 4).cuda()(image).square().mean(),
    liger.LigerSoftmax()(x).square().sum(),
    liger.LigerDyT(320).cuda()(x).mean(),
    liger.LigerKLDIVLoss()(log_p, q),
    liger.LigerJSD()(log_p, q.log()),
    liger.LigerTVDLoss()(log_p.exp(), q),
    (normed + residual).float().square().mean(),
]
sum(losses).backward()
print("checksum", *(f"{t.grad.float().abs().sum().item():.4e}" for t in (x, image, half)))
