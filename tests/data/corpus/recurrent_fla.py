"""A block of fla's recurrent linear attention, with its rotary embedding, norm and loss, and no torch.compile."""
import torch
from fla.modules import FusedCrossEntropyLoss, L2Norm, RotaryEmbedding
from fla.ops.simple_gla import fused_recurrent_simple_gla
from torch import nn

torch.manual_seed(0)
with torch.device("cuda"):
    embed, project, head = nn.Embedding(1000, 128), nn.Linear(128, 3 * 128 + 2), nn.Linear(128, 1000)
    rotary, ids = RotaryEmbedding(64), torch.randint(0, 1000, (2, 96))
with torch.autocast("cuda", dtype=torch.bfloat16):
    *qkv, gate = project(embed(ids)).split(128, -1)
    q, k, v = (part.unflatten(-1, (2, 64)).contiguous() for part in qkv)
    q, k = rotary(q, k)
    mixed, _ = fused_recurrent_simple_gla(L2Norm()(q), L2Norm()(k), v, nn.functional.logsigmoid(gate))
    loss = FusedCrossEntropyLoss()(head(mixed.flatten(2)).flatten(0, 1), ids.flatten())
loss.backward()
print(f"checksum {loss.item():.2f}")
