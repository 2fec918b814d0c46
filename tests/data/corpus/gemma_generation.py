"""Gemma 3, with heads of 256 and a sliding window, generating from a static cache, which transformers compiles."""
import torch
from transformers import Gemma3ForCausalLM, Gemma3TextConfig

torch.manual_seed(0)
config = Gemma3TextConfig(vocab_size=2048, hidden_size=128, intermediate_size=384, num_hidden_layers=2, sliding_window=16,
                          num_attention_heads=2, num_key_value_heads=1, layer_types=["sliding_attention", "full_attention"])
model = Gemma3ForCausalLM(config).to("cuda", torch.bfloat16).eval()
prompt = torch.randint(3, 2048, (2, 24)).cuda()
tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), cache_implementation="static", do_sample=False,
                        min_new_tokens=8, max_new_tokens=8)
print("checksum", tokens.sum().item())
