# torchrun
"""The first FSDP, in bfloat16, around nn.Transformer's layers, each compiled and checkpointed."""
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import CheckpointWrapper, checkpoint_wrapper
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

dist.init_process_group("nccl")
torch.cuda.set_device(0)
torch.manual_seed(0)
layers = [nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True, norm_first=True) for _ in range(2)]
layers = [checkpoint_wrapper(torch.compile(layer)) for layer in layers]
model = FullyShardedDataParallel(
    nn.Sequential(*layers), auto_wrap_policy=ModuleWrapPolicy([CheckpointWrapper]), device_id=0,
    mixed_precision=MixedPrecision(param_dtype=torch.bfloat16), use_orig_params=True)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    loss = model(torch.randn(4, 64, 128, device="cuda")).float().square().mean()
    loss.backward()
    model.clip_grad_norm_(1.0)
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
dist.destroy_process_group()
