"""What training scripts do with tensors beside launching kernels. All of it must hold in each mode of capture."""
import copy
import io
import pickle

import numpy as np
import torch
import tuned
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

x, large = torch.randn(8, 16, device="cuda"), torch.randn(2049, 2048, device="cuda")
made_up = torch.empty_like(x)
tuned.plain_scale[(1,)](x, made_up, 1, 1, BLOCK=16)

# Values that the program itself gave.
assert [rate.item() for rate in torch.linspace(0, 0.5, 2) * 2] == [0, 1]
assert (torch.from_numpy(np.ones(2)) * 2).tolist() == [2, 2]
assert 1 <= torch.empty(1).uniform_(1, 2).item() <= 2
assert x.untyped_storage().data_ptr() == x[1].untyped_storage().data_ptr() != large.untyped_storage().data_ptr()
assert torch.ones_like(x, dtype=torch.long).sum() == 128
assert x.new_full((2,), 7, dtype=torch.int32).tolist() == [7, 7]
assert x.new_tensor([3, 4], dtype=torch.long).tolist() == [3, 4]
assert torch.vmap(lambda i: i > 1)(torch.arange(3, device="cuda")).tolist() == [False, False, True]

# Checks that must pass.
assert x.isfinite().all() and x.sum().isfinite() and large.isfinite().all()
assert not (~large.isfinite()).any() and not large.isnan().any()
assert torch.distributions.Normal(x, made_up).sample().shape == x.shape
assert torch.distributions.Categorical(logits=x).sample().shape == (8,)

# Parameters that start with values, and one of no dimension.
model = nn.Linear(2, 2)
model.table, model.decay = nn.Parameter(torch.from_numpy(np.ones(4, "f"))), nn.Parameter(torch.arange(1.0, 5).log())
model.scale, gain = nn.Parameter(torch.tensor(1.0)), torch.tensor([2.0]).requires_grad_()
model.cuda()
(model.table * model.decay * model.scale * gain.cuda() * x[0, :4]).clamp_min(0).sum().backward()
torch.optim.AdamW(model.parameters()).step()
assert model.table.grad.is_cuda and model.scale.grad.shape == () and gain.grad.shape == (1,)

# Shapes that depend on values.
model.zero_grad()
model.table.masked_select(x[0, :4] > 0).sum().backward()
assert model.table.grad.shape == (4,) and x.unique().dim() == 1 and x.to_sparse().shape == x.shape
assert torch.bincount(x.argmax(1), x[:, 0], 16).shape == (16,)
assert nn.utils.rnn.pack_padded_sequence(x.view(4, 2, 16), [4, 2]).data.shape == (6, 16)

# As Inductor's code calls it.
narrow, one, out = x.repeat(2, 1).to(torch.float8_e4m3fn), torch.ones((), device="cuda"), x.repeat(2, 1).bfloat16()
assert torch._scaled_mm(narrow, narrow.t(), one, one, out_dtype=torch.bfloat16, out=out).shape == (16, 16)

# Tensors that travel.
assert pickle.loads(pickle.dumps(x.cpu())).is_cpu and copy.deepcopy(model).weight.is_cuda
assert pickle.loads(pickle.dumps(torch.empty(4, device="meta"))).shape == (4,)
torch.save({"x": x}, file := io.BytesIO())
file.seek(0)
assert torch.load(file, map_location="cuda")["x"].is_cuda
((batch,),) = DataLoader(TensorDataset(torch.randn(2, 4)), batch_size=2, num_workers=1, pin_memory=True)
assert batch.is_cpu and batch.cuda().shape == (2, 4)
print("all held")
