"""conch's GELU gate, Gemma RMSNorm, rotary embedding, int8 quantisation and cache writes."""
import torch
from conch.ops.activation.gelu_tanh_and_mul import gelu_tanh_and_mul
from conch.ops.embedding.rotary_embedding import rotary_embedding
from conch.ops.normalization.gemma_rms_norm import gemma_rms_norm
from conch.ops.quantization.int8 import scaled_int8_quant
from conch.ops.vllm.reshape_and_cache import reshape_and_cache

torch.manual_seed(8)
torch.set_default_device("cuda")
torch.set_default_dtype(torch.float16)
TOKENS, HEADS, DIM = 7, 4, 64

x = gelu_tanh_and_mul(torch.randn(TOKENS, 2 * HEADS * DIM).float()).half()
x = gemma_rms_norm(x, torch.randn(HEADS * DIM), 1e-6)
query, key = rotary_embedding(torch.arange(TOKENS), x.clone(), x.clone(), DIM, torch.randn(32, DIM))
quantised, _ = scaled_int8_quant(query, torch.tensor([0.05], dtype=torch.float32))
keys, values = (torch.zeros(2, 16, HEADS, DIM) for _ in range(2))
reshape_and_cache(key.view(TOKENS, HEADS, DIM), x.view(TOKENS, HEADS, DIM), keys, values, torch.arange(TOKENS))
print("checksum", *(f"{t.float().abs().sum().item():.4e}" for t in (quantised, keys, values)))
