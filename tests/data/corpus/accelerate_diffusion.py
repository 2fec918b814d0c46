"""A small denoising U-Net, compiled by Accelerate, in float16 with gradient accumulation."""
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import nn


class Residual(nn.Module):
    def __init__(self, given, made):
        super().__init__()
        self.norm, self.conv = nn.GroupNorm(8, given), nn.Conv2d(given, made, 3, padding=1)
        self.time, self.skip = nn.Linear(64, 2 * made), nn.Conv2d(given, made, 1)

    def forward(self, x, time):
        scale, shift = self.time(time)[..., None, None].chunk(2, 1)
        return self.skip(x) + self.conv(F.silu(self.norm(x))) * (1 + scale) + shift


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 32, 3, padding=1), nn.Conv2d(32, 4, 3, padding=1)
        self.down, self.middle, self.up = Residual(32, 32), Residual(32, 64), Residual(96, 32)
        self.attention = nn.MultiheadAttention(64, 2, batch_first=True)

    def forward(self, x, step):
        angles = step[:, None] * torch.exp(-torch.arange(32, device=x.device) * 0.28)
        time = torch.cat([angles.sin(), angles.cos()], 1)
        high = self.down(self.first(x), time)
        low = self.middle(F.avg_pool2d(high, 2), time)
        cells = low.flatten(2).transpose(1, 2)
        low = low + self.attention(cells, cells, cells, need_weights=False)[0].transpose(1, 2).reshape(low.shape)
        return self.last(self.up(torch.cat([F.interpolate(low, scale_factor=2), high], 1), time))


torch.manual_seed(0)
accelerator = Accelerator(mixed_precision="fp16", dynamo_backend="inductor", gradient_accumulation_steps=2)
model = UNet()
batches = torch.utils.data.DataLoader(torch.randn(32, 4, 16, 16), batch_size=8)
model, optimizer, batches = accelerator.prepare(model, torch.optim.Adam(model.parameters()), batches)
for clean in batches:
    with accelerator.accumulate(model):
        noise, step = torch.randn_like(clean), torch.randint(0, 1000, (8,), device=clean.device)
        loss = F.mse_loss(model(torch.lerp(clean, noise, step.view(-1, 1, 1, 1) / 1000), step), noise)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
