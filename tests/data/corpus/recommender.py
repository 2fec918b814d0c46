"""A recommender with embedding bags in TF32, whose RMSprop step and schedule are compiled too."""
import torch
from torch import nn


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, 32, mode="sum") for rows in (1000, 5000, 200))
        self.dense = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.PReLU(), nn.Linear(64, 32))
        self.top = nn.Sequential(nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 4))

    def forward(self, dense, sparse, clicks):
        dense = self.dense(dense.log1p())
        features = torch.stack([dense, *(bag(ids) for bag, ids in zip(self.bags, sparse))], 1)
        logits = self.top(torch.cat([dense, (features @ features.mT).flatten(1)], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits, clicks)


torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
model = torch.compile(Recommender().cuda())
optimizer = torch.optim.RMSprop(model.parameters(), lr=torch.tensor(1e-3))
schedule, step = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9), torch.compile(lambda: optimizer.step())
for _ in range(3):
    sparse = [torch.randint(0, 200, (256, 5)).cuda() for _ in range(3)]
    loss = model(torch.rand(256, 16).cuda(), sparse, torch.rand(256, 4).round().cuda())
    loss.backward()
    step()
    schedule.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
