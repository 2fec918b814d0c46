"""GPT-2 with its own 50,257 tokens, for which Inductor times whether to pad the last matmul."""
import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_positions=256, use_cache=False)).cuda().train()
compiled, optimizer = torch.compile(model), torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(2):
    ids = torch.randint(0, 50257, (2, 256), device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = compiled(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
