"""A training script that leans on CUDA: autocast, streams, events, generators, pinned memory, a custom operator."""
import argparse
import os
import threading

import torch
import triton
import triton.language as tl
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


@triton.jit
def scale(x, out, n, gain, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * gain, mask=i < n)


def scaled(x, block):
    """Each place has a block size of its own, so each is a variant of its own."""
    assert x.is_cuda and x.device.type == "cuda" and x.get_device() == 0
    x = x.contiguous()
    out = torch.empty_like(x)
    with torch.cuda.device(x.device):
        scale[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), 0.5, BLOCK=block)
    return out


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, block):
        ctx.block = block
        return scaled(x, block)

    @staticmethod
    def backward(ctx, gradient):
        return scaled(gradient + torch.zeros(1, device="cuda", dtype=gradient.dtype), 2 * ctx.block), None


@torch.library.custom_op("training::halve", mutates_args=(), device_types="cuda")
def halve(x: torch.Tensor) -> torch.Tensor:
    return scaled(x, 4096)


halve.register_fake(torch.empty_like)


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.mix, self.norm = nn.Embedding(50, width), nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, tokens):
        low = Scale.apply(self.mix(self.embed(tokens)), 16)  # autocast makes this bfloat16
        high = Scale.apply(self.norm(low).softmax(-1), 64)  # and this float32
        return checkpoint(lambda x: Scale.apply(self.mix(x), 256).square(), high, use_reentrant=False)


parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=32)
width = parser.parse_args().width
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
torch.cuda.manual_seed_all(0)

model = Model(width).to(device)
optimiser = torch.optim.AdamW(model.parameters())
data = DataLoader(TensorDataset(torch.randint(0, 50, (6, 5))), batch_size=3, pin_memory=True, num_workers=1)
start, end, side = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), torch.cuda.Stream()
start.record()
for (tokens,) in data:
    assert not tokens.is_cuda and tokens.device.type == "cpu"
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(tokens.to(device, non_blocking=True)).sum()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()

noise = torch.randn(33, device=device, generator=torch.Generator(device).manual_seed(1))
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    scaled(noise[1:], 1024)  # not aligned
    scaled(torch.ones(33).pin_memory()[1:].cuda(), 2048)  # aligned by the copy
    halve(noise)
thread = threading.Thread(target=lambda: scaled(torch.ones(1, device=0), 8))
thread.start()
thread.join()
end.record()
torch.cuda.synchronize()
torch.cuda.empty_cache()
assert torch.cuda.mem_get_info()[1] > torch.cuda.max_memory_allocated() and start.elapsed_time(end) > 0
print("captured" if os.environ.get("KTOOL_CAPTURE") else "real", loss.item(), scaled(noise, 8192).cpu().numpy().sum())
