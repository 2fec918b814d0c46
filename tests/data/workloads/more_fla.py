"""fla's simple GLA, HGRN, L2 norm, gated RMSNorm, rotary embedding, SwiGLU and cross entropy, forward and backward."""
import torch
import torch.nn.functional as F
from fla.modules import FusedCrossEntropyLoss, FusedRMSNormGated, RotaryEmbedding
from fla.modules.activations import swiglu
from fla.modules.norm.l2norm import l2norm
from fla.ops.hgrn import fused_recurrent_hgrn
from fla.ops.simple_gla import chunk_simple_gla

torch.manual_seed(7)
shape = (2, 100, 2, 64)
q, k, v = (torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3))

rq, rk = RotaryEmbedding(64).cuda()(l2norm(q), k)
mixed, _ = chunk_simple_gla(rq, rk, v)
gated = FusedRMSNormGated(64).cuda()(mixed, v).flatten(2)
state, _ = fused_recurrent_hgrn(gated, F.logsigmoid(k.flatten(2)))
logits = swiglu(state, gated).flatten(0, 1)
FusedCrossEntropyLoss()(logits, torch.randint(0, 128, (200,), device="cuda")).backward()
print("checksum", *(f"{t.grad.float().abs().sum().item():.4e}" for t in (q, k, v)))
