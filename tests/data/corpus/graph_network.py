"""PyTorch Geometric's SAGE and GIN layers in float32, with dynamic shapes for graphs of several sizes."""
import torch
from torch import nn
from torch_geometric.nn import GINConv, SAGEConv


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.sage, self.gin = SAGEConv(32, 64), GINConv(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)))

    def forward(self, x, edges):
        return self.gin(nn.functional.dropout(self.sage(x, edges).relu(), 0.2), edges).log_softmax(1)


torch.manual_seed(0)
model = torch.compile(Network().cuda(), dynamic=True)
optimizer = torch.optim.Adam(model.parameters())
for nodes in (304, 517, 1200):
    x, edges, labels = torch.randn(nodes, 32), torch.randint(0, nodes, (2, 5 * nodes)), torch.randint(0, 8, (nodes,))
    loss = nn.functional.nll_loss(model(x.cuda(), edges.cuda()), labels.cuda())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
