"""Clipped and noised per-sample gradients, by torch.func's vmap and grad under torch.compile."""
import torch
from torch import nn
from torch.func import functional_call, grad, vmap

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(8, 16, 5, padding=2), nn.Mish(), nn.MaxPool1d(4), nn.Flatten(), nn.LayerNorm(256),
                      nn.Linear(256, 12)).cuda()
weights = {name: parameter.detach() for name, parameter in model.named_parameters()}


def loss_of(weights, signal, label):
    return nn.functional.cross_entropy(functional_call(model, weights, signal[None]), label[None])


@torch.compile(fullgraph=True)
def private_step(weights, signals, labels):
    gradients = vmap(grad(loss_of), in_dims=(None, 0, 0))(weights, signals, labels)
    norms = torch.stack([each.flatten(1).norm(dim=1) for each in gradients.values()]).norm(dim=0)
    scales = (1 / norms).clamp(max=1)
    summed = {name: torch.einsum("b,b...->...", scales, each) for name, each in gradients.items()}
    return {name: weights[name] - 0.01 * (each + 0.1 * torch.randn_like(each)) for name, each in summed.items()}, norms


for _ in range(2):
    weights, norms = private_step(weights, torch.randn(32, 8, 64).cuda(), torch.randint(0, 12, (32,)).cuda())
print(f"checksum {norms.mean().item():.1f}")
