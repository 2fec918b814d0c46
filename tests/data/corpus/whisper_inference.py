"""Whisper in float16 and inference mode, as one graph."""
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration

torch.manual_seed(0)
config = WhisperConfig(vocab_size=1024, d_model=128, encoder_layers=2, decoder_layers=1, encoder_attention_heads=2,
                       decoder_attention_heads=2, encoder_ffn_dim=512, decoder_ffn_dim=512, max_source_positions=200,
                       pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1, use_cache=False)
model = torch.compile(WhisperForConditionalGeneration(config).half().cuda().eval(), fullgraph=True)
with torch.inference_mode():
    features, prompt = torch.randn(2, 80, 400).half().cuda(), torch.randint(3, 1024, (2, 16)).cuda()
    print(f"checksum {model(input_features=features, decoder_input_ids=prompt).logits.abs().mean().item():.2f}")
