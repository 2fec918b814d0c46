"""BERT's masked language modelling, with padded batches, float16 autocast and loss scaling."""
import torch
from transformers import BertConfig, BertForMaskedLM

torch.manual_seed(0)
config = BertConfig(vocab_size=2048, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512)
model = BertForMaskedLM(config).cuda().train()
compiled, optimizer, scaler = torch.compile(model), torch.optim.AdamW(model.parameters()), torch.amp.GradScaler()
for _ in range(2):
    ids = torch.randint(5, 2048, (8, 64))
    mask = (torch.arange(64) < torch.randint(32, 65, (8, 1))).long()
    labels = ids.masked_fill(torch.rand(8, 64) > 0.15, -100)
    with torch.autocast("cuda", dtype=torch.float16):
        loss = compiled(input_ids=ids.cuda(), attention_mask=mask.cuda(), labels=labels.cuda()).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
