# torchrun
"""CLIP under DistributedDataParallel and torch.compile, in that order, with a contrastive loss over gathered features."""
import torch
import torch.distributed as dist
import torch.distributed.nn
from transformers import CLIPConfig, CLIPModel

dist.init_process_group("nccl")
torch.cuda.set_device(0)
torch.manual_seed(0)
tower = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4}
config = CLIPConfig(text_config=tower | {"vocab_size": 1000, "bos_token_id": 0, "eos_token_id": 999},
                    vision_config=tower | {"image_size": 56, "patch_size": 14}, projection_dim=64)
clip = CLIPModel(config).cuda()
clip.logit_scale.requires_grad_(False)
model = torch.compile(torch.nn.parallel.DistributedDataParallel(clip, device_ids=[0]))
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
for _ in range(2):
    ids = torch.randint(1, 999, (16, 24)).index_fill(1, torch.tensor(23), 999).cuda()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        made = model(input_ids=ids, pixel_values=torch.randn(16, 3, 56, 56).cuda())
    texts, images = (torch.cat(dist.nn.all_gather(each.float())) for each in (made.text_embeds, made.image_embeds))
    loss = torch.nn.functional.cross_entropy(14 * texts @ images.T, torch.arange(len(texts), device="cuda"))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"checksum {loss.item():.2f}")
dist.destroy_process_group()
