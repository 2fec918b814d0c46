# torchrun
"""A gated MLP under tensor and sequence parallelism, compiled with its DTensors and collectives."""
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import Shard, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(256), nn.Linear(256, 512, bias=False)
        self.up, self.down = nn.Linear(256, 512, bias=False), nn.Linear(512, 256)

    def forward(self, x):
        normed = self.norm(x)
        return x + self.down(nn.functional.gelu(self.gate(normed), approximate="tanh") * self.up(normed))


mesh = init_device_mesh("cuda", (1,), mesh_dim_names=("tp",))
torch.manual_seed(0)
plan = {"norm": SequenceParallel(), "gate": ColwiseParallel(input_layouts=Shard(1)),
        "up": ColwiseParallel(input_layouts=Shard(1)), "down": RowwiseParallel(output_layouts=Shard(1))}
model = torch.compile(parallelize_module(Block().to("cuda", torch.bfloat16), mesh, plan))
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
for _ in range(2):
    loss = model(torch.randn(4, 64, 256, device="cuda", dtype=torch.bfloat16)).float().square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
dist.destroy_process_group()
