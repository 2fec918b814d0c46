"""Depthwise convolutions with squeeze and excitation, and a transposed one, in bfloat16 and channels_last."""
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.mobilenetv3 import InvertedResidual, InvertedResidualConfig

torch.manual_seed(0)
blocks = [InvertedResidual(InvertedResidualConfig(16, 3, 64, 24, False, "RE", 2, 1, 1.0), nn.BatchNorm2d),
          InvertedResidual(InvertedResidualConfig(24, 5, 96, 24, True, "HS", 1, 2, 1.0), nn.BatchNorm2d)]
model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), *blocks, nn.ConvTranspose2d(24, 21, 2, 2))
model = model.to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)


@torch.compile
def loss_of(images, masks):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        logits = F.interpolate(model(images), size=masks.shape[1:], mode="bilinear")
        return F.cross_entropy(logits, masks, ignore_index=20)


for _ in range(2):
    images = torch.randn(4, 3, 64, 64).to("cuda", memory_format=torch.channels_last)
    loss = loss_of(images, torch.randint(0, 21, (4, 64, 64)).cuda())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
