"""The benchmark's training tasks. Weights and data are random and seeded."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn


@dataclass
class Task:
    loss: nn.Module
    """Takes a batch with its labels, and gives the loss."""
    arguments: tuple[Tensor, ...]


class Loss(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, labels: Tensor, *batch: Tensor) -> Any:
        return nn.functional.cross_entropy(self.classifier(*batch)[0], labels)


def _minilm() -> Task:
    config = transformers.BertConfig(
        num_hidden_layers=6, hidden_size=384, intermediate_size=1536, num_attention_heads=12
    )
    attention_mask = torch.ones(8, 128, dtype=torch.int64)
    attention_mask[-1, -3:] = 0
    return Task(
        Loss(transformers.BertForSequenceClassification(config)),
        (torch.randint(2, (8,)), torch.randint(5, 1000, (8, 128)), attention_mask),
    )


def _resnet18() -> Task:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return Task(
        Loss(transformers.ResNetForImageClassification(config)),
        (torch.randint(1000, (16,)), torch.randn(16, 3, 224, 224)),
    )


TASKS = {"minilm": _minilm, "resnet18": _resnet18}


def build(name: str) -> Task:
    """The same weights and batch on every call, in training mode."""
    torch.manual_seed(0)
    task = TASKS[name]()
    task.loss.train()
    return task
