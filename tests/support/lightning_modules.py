"""LightningModules as users write them, and ways to run them. Nothing here knows of Wootz."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy


def network(dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(dropout), nn.Linear(16, 3))


class Classifier(lightning.LightningModule):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.save_hyperparameters()
        self.net = network(dropout)
        self.accuracy = MulticlassAccuracy(3)

    def forward(self, batch):
        return self.net(batch[0])

    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self(batch), batch[1])
        for name, value in {"loss": loss, "doubled": 2 * loss}.items():
            self.log(name, value, on_epoch=True)
        self.log_dict({"seen": float(batch_idx)})
        loss *= 0.5
        return loss

    def validation_step(self, batch):
        logits = self(batch)
        self.log("val_loss", nn.functional.cross_entropy(logits, batch[1]), sync_dist=True)
        self.accuracy(logits, batch[1])
        self.log("accuracy", self.accuracy)

    def test_step(self, batch):
        self.log("test_loss", nn.functional.cross_entropy(self(batch), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.2, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def loader(batch_size=8, shuffle=False, count=32):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(count, 8, generator=generator)
    return DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size, shuffle=shuffle)


def trainer(name, **settings):
    """`name` is that of the accelerator."""
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    defaults = {"max_epochs": 2, "num_sanity_val_steps": 0, **quiet}
    return lightning.Trainer(accelerator=name, **defaults | settings)


def fabric_losses(fabric, module, steps=6):
    """Trains with gradients accumulated over two batches."""
    module, optimizer = fabric.setup(module, torch.optim.SGD(module.parameters(), lr=0.2))
    batches, losses = fabric.setup_dataloaders(loader(8 // fabric.world_size, count=8 * steps)), []
    for step, (x, labels) in enumerate(batches):
        with fabric.no_backward_sync(module, enabled=step % 2 == 0):
            loss = nn.functional.cross_entropy(module(x), labels)
            fabric.backward(loss)
        if step % 2 == 1:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(fabric.all_reduce(loss.detach()))
    return module, torch.stack(losses)
