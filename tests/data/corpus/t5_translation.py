"""T5 in bfloat16, whose attention has a learned bias, with Adafactor."""
import torch
from transformers import Adafactor, T5Config, T5ForConditionalGeneration

torch.manual_seed(0)
config = T5Config(vocab_size=1024, d_model=128, d_kv=32, d_ff=256, num_layers=1, num_heads=4, decoder_start_token_id=0,
                  feed_forward_proj="gated-gelu", use_cache=False)
model = T5ForConditionalGeneration(config).to("cuda", torch.bfloat16).train()
optimizer = Adafactor(model.parameters(), lr=1e-3, relative_step=False)
model.compile()
for _ in range(2):
    source, target = torch.randint(2, 1024, (4, 48)).cuda(), torch.randint(2, 1024, (4, 32)).cuda()
    loss = model(input_ids=source, labels=target).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
