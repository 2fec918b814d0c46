"""torchvision's ResNet under `reduce-overhead`, trained in bfloat16 and then evaluated."""
import torch
from torchvision.models.resnet import BasicBlock, ResNet

torch.manual_seed(0)
model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=200).cuda()
compiled = torch.compile(model, mode="reduce-overhead")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, nesterov=True)
images, labels = torch.randn(8, 3, 64, 64).cuda(), torch.randint(0, 200, (8,)).cuda()
for _ in range(3):
    optimizer.zero_grad()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(compiled(images), labels)
    loss.backward()
    optimizer.step()
model.eval()
with torch.no_grad(), torch.autocast("cuda", dtype=torch.bfloat16):
    print(f"checksum {compiled(images).float().abs().mean().item():.2f}")
