"""Qwen2 with PEFT's LoRA, Liger's kernels and gradient checkpointing, and no torch.compile."""
import torch
from liger_kernel.transformers import apply_liger_kernel_to_qwen2
from peft import LoraConfig, get_peft_model
from transformers import Qwen2Config, Qwen2ForCausalLM

torch.manual_seed(0)
apply_liger_kernel_to_qwen2()
config = Qwen2Config(vocab_size=4000, hidden_size=256, intermediate_size=688, num_hidden_layers=2, num_attention_heads=4,
                     num_key_value_heads=2, use_cache=False)
model = Qwen2ForCausalLM(config).to("cuda", torch.bfloat16)
model.gradient_checkpointing_enable()
model = get_peft_model(model, LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM")).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
for length in (64, 100):
    ids = torch.randint(0, 4000, (2, length)).cuda()
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
