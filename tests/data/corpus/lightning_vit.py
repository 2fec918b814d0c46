"""timm's vision transformer under Lightning's Trainer, in mixed precision, with a validation loop."""
import lightning
import timm
import torch
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        vit = timm.models.VisionTransformer(img_size=32, patch_size=4, embed_dim=96, depth=2, num_heads=3, num_classes=40,
                                            drop_path_rate=0.1)
        self.model = torch.compile(vit)

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1], label_smoothing=0.1)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("accuracy", (self.model(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


lightning.seed_everything(0)
batches = DataLoader(TensorDataset(torch.randn(32, 3, 32, 32), torch.randint(0, 40, (32,))), batch_size=16)
trainer = lightning.Trainer(accelerator="gpu", devices=1, precision="bf16-mixed", max_epochs=1, gradient_clip_val=1.0,
                            logger=False, enable_progress_bar=False)
trainer.fit(Classifier(), batches, batches)
print(f"checksum {trainer.callback_metrics['loss'].item():.2f}")
