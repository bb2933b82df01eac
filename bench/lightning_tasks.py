"""The LightningModules of the benchmark, and the process that trains one. All is seeded."""

import logging
import sys
import warnings
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import wootz.lightning  # noqa: F401
from bench.engines import Call
from bench.worker import Timer, serve

CLASSES = 10
BATCH = 32
TRAINING_BATCHES, VALIDATION_BATCHES = 16, 4


class Classifier(lightning.LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def loss(self, batch: list[Tensor], stage: str) -> Tensor:
        inputs, labels = batch
        logits = self.network(inputs)
        loss = nn.functional.cross_entropy(logits, labels)
        self.log(f"{stage}_loss", loss)
        self.log(f"{stage}_accuracy", (logits.argmax(1) == labels).float().mean())
        return loss

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return self.loss(batch, "train")

    def validation_step(self, batch: list[Tensor]) -> None:
        self.loss(batch, "val")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU()]


def _convnet(count: int) -> tuple[nn.Module, Tensor]:
    """Six convolutions over images of CIFAR's size."""
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [*_convolution(inputs, outputs), *_convolution(outputs, outputs), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, CLASSES))
    return network, torch.randn(count, 3, 32, 32)


class TextEncoder(nn.Module):
    def __init__(self, words: int, length: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.layers(self.words(tokens) + self.positions).mean(1))


def _transformer(count: int) -> tuple[nn.Module, Tensor]:
    return TextEncoder(words=4000, length=64, width=128), torch.randint(4000, (count, 64))


class Epochs(Timer):
    """A call is a `fit` of one epoch, with its validation."""

    def __init__(self, engine: str, task: str, threads: int) -> None:
        super().__init__(self._make_epoch)
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        self.accelerator = "cpu" if engine == "eager" else engine
        split = TRAINING_BATCHES * BATCH
        count = split + VALIDATION_BATCHES * BATCH
        network, inputs = {"convnet": _convnet, "transformer": _transformer}[task](count)
        labels = torch.randint(CLASSES, (count,))
        self.module = Classifier(network)
        self.training = DataLoader(TensorDataset(inputs[:split], labels[:split]), BATCH, True)
        self.validation = DataLoader(TensorDataset(inputs[split:], labels[split:]), BATCH)

    @staticmethod
    def _trainer(accelerator: str) -> lightning.Trainer:
        return lightning.Trainer(
            accelerator=accelerator,
            max_epochs=1,
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )

    def _make_epoch(self) -> Call:
        return lambda: self._trainer(self.accelerator).fit(
            self.module, self.training, self.validation
        )

    def error(self) -> float:
        """The distance of the validation loss from eager's, relative to that."""
        actual, expected = (
            self._trainer(name).validate(self.module, self.validation, verbose=False)[0]["val_loss"]
            for name in (self.accelerator, "cpu")
        )
        return abs(actual - expected) / expected


if __name__ == "__main__":
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    engine, task, threads = sys.argv[1:]
    serve(lambda: Epochs(engine, task, int(threads)))
