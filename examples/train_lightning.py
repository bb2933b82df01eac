"""Trains a small network with Lightning and Wootz, on one process or on several machines."""

import argparse
from datetime import timedelta
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from wootz.lightning import WootzStrategy


class Spirals(lightning.LightningModule):
    """Tells which of three spiral arms a point lies on."""

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 3)
        )

    def training_step(self, batch: list[Tensor]) -> Tensor:
        points, arms = batch
        return nn.functional.cross_entropy(self.net(points), arms)

    def validation_step(self, batch: list[Tensor]) -> None:
        points, arms = batch
        self.log("accuracy", (self.net(points).argmax(1) == arms).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def spirals(count: int) -> DataLoader[tuple[Tensor, ...]]:
    arms, radii = torch.randint(3, (count,)), 0.2 + 2 * torch.rand(count)
    angles = 2 * radii + arms * 2 * torch.pi / 3 + 0.1 * torch.randn(count)
    points = torch.stack([radii * angles.cos(), radii * angles.sin()], 1)
    return DataLoader(TensorDataset(points, arms), batch_size=64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1, help="processes on each machine")
    parser.add_argument("--nodes", type=int, default=1, help="machines")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--folder", type=Path, default="checkpoints", help="a run resumes from it")
    arguments = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="wootz",
        strategy=WootzStrategy(timeout=timedelta(minutes=10)),
        devices=arguments.devices,
        num_nodes=arguments.nodes,
        max_epochs=arguments.epochs,
        callbacks=ModelCheckpoint(arguments.folder, "latest", enable_version_counter=False),
        logger=False,
    )
    latest = arguments.folder / "latest.ckpt"
    trainer.fit(
        Spirals(), spirals(4096), spirals(512), ckpt_path=latest if latest.exists() else None
    )
    if trainer.is_global_zero and "accuracy" in trainer.callback_metrics:
        print(f"accuracy {trainer.callback_metrics['accuracy']:.2f} on {trainer.world_size} ranks")


if __name__ == "__main__":
    main()
