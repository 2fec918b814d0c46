"""Mixtral's mixture of experts in bfloat16, with the router's auxiliary loss."""
import torch
from transformers import AutoModelForCausalLM, MixtralConfig

torch.manual_seed(0)
config = MixtralConfig(vocab_size=1024, hidden_size=128, intermediate_size=256, num_hidden_layers=1, num_attention_heads=4,
                       num_key_value_heads=2, num_local_experts=8, output_router_logits=True, use_cache=False)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda().train()
compiled, optimizer = torch.compile(model), torch.optim.AdamW(model.parameters())
for _ in range(2):
    ids = torch.randint(0, 1024, (4, 64)).cuda()
    loss = compiled(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
