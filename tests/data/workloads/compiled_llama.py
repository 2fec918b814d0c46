"""A small, randomly initialised Llama from transformers under torch.compile: python compiled_llama.py [MODE] [--train]"""
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

mode = next((word for word in sys.argv[1:] if word != "--train"), "default")
torch.manual_seed(6)
config = LlamaConfig(vocab_size=1024, hidden_size=256, intermediate_size=512, num_hidden_layers=2,
                     num_attention_heads=4, num_key_value_heads=2, use_cache=False)
model = LlamaForCausalLM(config).to("cuda", torch.bfloat16)
tokens = torch.randint(0, 1024, (2, 128)).cuda()
compiled = torch.compile(model, mode=mode)
if "--train" in sys.argv:
    loss = compiled(tokens, labels=tokens).loss
    loss.backward()
    results = loss, model.lm_head.weight.grad
else:
    with torch.no_grad():
        for _ in range(3):
            results = (compiled(tokens).logits.clone(),)
print("checksum", *(f"{result.float().abs().sum().item():.4e}" for result in results))
