"""The benchmark's training tasks, and the process that runs one. Weights and data are seeded."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from bench.engines import Call
from bench.worker import Timer, serve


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


def _minilm(dropout: float) -> Task:
    config = transformers.BertConfig(
        num_hidden_layers=6,
        hidden_size=384,
        intermediate_size=1536,
        num_attention_heads=12,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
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


def build(name: str, dropout: float = 0.1) -> Task:
    """The same weights and batch on every call, in training mode."""
    torch.manual_seed(0)
    task = _minilm(dropout) if name == "minilm" else _resnet18()
    task.loss.train()
    return task


class Training(Timer):
    """A call is one step: the forward pass, the backward pass, and eager's plain SGD."""

    def __init__(self, engine: str, name: str, threads: int) -> None:
        super().__init__(self._make_step)
        torch.set_num_threads(threads)
        self.engine = engine
        self.name = name
        self.task = build(name)

    def _compiled(self, task: Task) -> Any:
        if self.engine == "eager":
            return task.loss
        options: Any = {"fallback": False} if self.engine == "wootz" else None
        return torch.compile(task.loss, backend=self.engine, options=options)

    def _make_step(self) -> Call:
        loss = self._compiled(self.task)
        optimizer = torch.optim.SGD(self.task.loss.parameters(), lr=1e-4)

        def step() -> None:
            optimizer.zero_grad()
            loss(*self.task.arguments).backward()
            optimizer.step()

        return step

    def flops(self) -> int:
        """Of the matmuls and the direct convolutions in a step of eager."""
        with FlopCounterMode(display=False) as counter:
            self.task.loss(*self.task.arguments).backward()
        return int(counter.get_total_flops())

    def error(self) -> float:
        """The distance of the loss from eager's, relative to that, with dropout off."""
        task = build(self.name, dropout=0)
        actual, expected = (f(*task.arguments).item() for f in (self._compiled(task), task.loss))
        return float(abs(actual - expected) / expected)


if __name__ == "__main__":
    engine, name, threads = sys.argv[1:]
    serve(lambda: Training(engine, name, int(threads)))
