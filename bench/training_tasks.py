"""The benchmark's training tasks, and the process that runs one. Weights and data are seeded."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from bench.engines import Call
from bench.worker import Timer, peak_growth, serve


@dataclass
class Task:
    loss: nn.Module
    """Takes a batch with its labels, and gives the loss."""
    arguments: tuple[Tensor, ...]
    lengths_vary: bool = False
    """Whether the last axis of each argument of rank 2 may be cut."""


class Loss(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, labels: Tensor, *batch: Tensor) -> Any:
        return functional.cross_entropy(self.classifier(*batch)[0], labels)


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
        lengths_vary=True,
    )


def _resnet18() -> Task:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    return Task(
        Loss(transformers.ResNetForImageClassification(config)),
        (torch.randint(1000, (16,)), torch.randn(16, 3, 224, 224)),
    )


class Attention(nn.Module):
    """Its parameters are the queries, keys and values, laid out as a projection gives them."""

    def __init__(self, batch: int, length: int) -> None:
        super().__init__()
        self.operands = nn.ParameterList(
            torch.randn(batch, length, 8, 64).transpose(1, 2) for _ in range(3)
        )

    def forward(self, weights: Tensor) -> Tensor:
        query, key, value = self.operands
        result = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return (result * weights).sum()


def _attention(length: int) -> Task:
    batch = max(2048 // length, 1)
    return Task(Attention(batch, length), (torch.rand(batch, length, 8, 64).transpose(1, 2),))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Any:
        q, k, v = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """The sizes of nanoGPT's small model, with GPT-2's vocabulary and length."""

    def __init__(self, width: int = 384, words: int = 50_304) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.randn(words, width) / 50)
        self.places = nn.Parameter(torch.randn(1024, width) / 50)
        self.blocks = nn.Sequential(*(Block(width, 6) for _ in range(6)), nn.LayerNorm(width))

    def forward(self, labels: Tensor, ids: Tensor) -> Tensor:
        x = self.blocks(functional.embedding(ids, self.words) + self.places[: ids.shape[1]])
        logits = functional.linear(x, self.words)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _nanogpt() -> Task:
    return Task(Gpt(), tuple(torch.randint(50_257, (2, 2, 1024))), lengths_vary=True)


class LanguageLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, labels: Tensor, ids: Tensor, mask: Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=mask, labels=labels, use_cache=False).loss


def _lora(dropout: float) -> Task:
    import peft

    load: Any = transformers.AutoModelForCausalLM.from_pretrained
    model = load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    config = peft.LoraConfig(r=16, lora_dropout=dropout, task_type="CAUSAL_LM")
    ids = torch.randint(49_152, (4, 256))
    mask = torch.arange(256) < torch.tensor([[256], [240], [200], [160]])
    return Task(
        LanguageLoss(peft.get_peft_model(model, config)),
        (ids.where(mask, -100), ids, mask.long()),
        lengths_vary=True,
    )


def _convolutions(inputs: int, outputs: int) -> nn.Module:
    layers = (
        [
            nn.Conv2d(width, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        ]
        for width in (inputs, outputs)
    )
    return nn.Sequential(*itertools.chain(*layers))


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            itertools.starmap(_convolutions, itertools.pairwise((3, *widths)))
        )
        steps = list(itertools.pairwise(reversed(widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in steps)
        self.up = nn.ModuleList(itertools.starmap(_convolutions, steps))
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(down(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return (self.head(x),)


def _unet() -> Task:
    return Task(Loss(UNet()), (torch.randint(4, (8, 128, 128)), torch.randn(8, 3, 128, 128)))


def build(name: str, dropout: float = 0.1) -> Task:
    """The same weights and batch on every call, in training mode."""
    torch.manual_seed(0)
    builders: dict[str, Callable[[], Task]] = {
        "minilm": lambda: _minilm(dropout),
        "resnet18": _resnet18,
        "unet": _unet,
        "nanogpt": _nanogpt,
        "lora": lambda: _lora(dropout),
        "attention": lambda: _attention(int(name.partition("-")[2])),
    }
    task = builders[name.partition("-")[0]]()
    task.loss.train()
    return task


class Training(Timer):
    """A call is one step: the forward pass, the backward pass, and eager's plain SGD, which
    attention alone goes without."""

    def __init__(self, engine: str, name: str, dtype: str, threads: int) -> None:
        super().__init__(self._make_step)
        torch.set_num_threads(threads)
        self.engine = engine
        self.name = name
        self.autocast = partial(torch.autocast, "cpu", enabled=dtype == "bfloat16")
        self.task = build(name)
        self.arguments = self.task.arguments

    def _compiled(self, task: Task) -> Any:
        if self.engine == "eager":
            return task.loss
        options: Any = {"fallback": False} if self.engine == "wootz" else None
        return torch.compile(task.loss, backend=self.engine, options=options)

    def _make_step(self) -> Call:
        loss = self._compiled(self.task)
        optimizer = torch.optim.SGD(self.task.loss.parameters(), lr=1e-4)

        def step() -> None:
            with self.autocast():
                total = loss(*self.arguments)
            total.backward()
            if not isinstance(self.task.loss, Attention):
                optimizer.step()
            optimizer.zero_grad()

        return step

    def memory(self) -> int:
        """How far two steps take the peak above what the process holds with empty caches."""
        return peak_growth(lambda: (self.call(), self.call()))

    def memory_with_other_lengths(self) -> int | None:
        """The same, over steps of six lengths, once their graphs are compiled."""
        if not self.task.lengths_vary:
            return None

        def run(eighths: Sequence[int]) -> None:
            for share in eighths:
                self.arguments = tuple(
                    x[:, : x.shape[1] * share // 8].contiguous() if x.ndim == 2 else x
                    for x in self.task.arguments
                )
                self.call()

        run([3])
        return peak_growth(lambda: run([3, 8, 5, 7, 4, 6, 8]))

    def errors(self) -> tuple[float, float]:
        """The distances of the loss and of the gradient from eager's, relative to those, with
        dropout off."""
        self.task = task = build(self.name, dropout=0)
        trained = [x for x in task.loss.parameters() if x.requires_grad]

        def outcome(function: Any) -> tuple[Tensor, Tensor]:
            with self.autocast():
                loss = function(*task.arguments)
            return loss.detach(), torch.cat(
                [x.flatten() for x in torch.autograd.grad(loss, trained)]
            )

        pairs = zip(outcome(self._compiled(task)), outcome(task.loss), strict=True)
        loss, gradient = (float((ours - its).norm() / its.norm()) for ours, its in pairs)
        return loss, gradient


if __name__ == "__main__":
    engine, name, dtype, threads = sys.argv[1:]
    serve(lambda: Training(engine, name, dtype, int(threads)))
