"""Seeded random training steps with dropout and activation checkpoints.

The oracle is eager PyTorch with no checkpoints, whose random operators are replaced by Philox in
NumPy. So one seed must give the same numbers however a block is traced, cut or recomputed.

    python -m tests.support.random_training FIRST_SEED COUNT
"""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.support.backend_oracle import compiled
from tests.support.random_graphs import SIZES, VOCABULARY

# Each takes values of one shape, [length, width], and gives another. `w` is a square weight.
SMOOTH = [
    "{a}.sin()",
    "{a}.tanh().exp() + {a}.tanh().exp()",
    "F.gelu({a})",
    "{a}.softmax(-1)",
    "F.layer_norm({a}, w.shape[1:], w[0], eps=0.1)",
    "{a}.flip(0) - {b}.mean(0)",
    "{a} * {b}.tanh()",
    "{a} + {b}",
    "{a} @ w",
    "F.linear({a}, w, w[0]) * len({a})",
]
RANDOM = [
    "dropout({a}, {p})",
    "dropout({a}.sin() + {a}.sin(), {p})",
    "dropout({a}.mT, {p}).mT",
    "dropout({a}, {p}) + dropout({a}, {p})",
    "{a} @ dropout(w, {p})",
    "dropout(({a} @ {b}.mT).softmax(-1), {p}) @ {b}",
    "dropout1d({a}, {p})",
    "{a} * rand({a}.shape)",
]


def philox_rand(shape: Any) -> torch.Tensor:
    """Takes its seed from PyTorch's generator, as the backend does."""
    key, start = torch.empty(2, dtype=torch.int64).random_().tolist()
    counter = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(start)
    first, second = counter % 2**32, counter >> 32
    for step in range(10):
        product = first * 0xD256D193
        first, second = (
            (product >> 32) ^ (key + step * 0x9E3779B9) % 2**32 ^ second,
            product % 2**32,
        )
    return torch.from_numpy((first >> 8).astype(np.float32) / 2**24).view(shape)


ORACLE = {
    "rand": philox_rand,
    "dropout": lambda x, p: x * (philox_rand(x.shape) < 1 - p) / (1 - p),
    "dropout1d": lambda x, p: x * (philox_rand((len(x), 1)) < 1 - p) / (1 - p),
    "checkpoint": lambda function, *args, use_reentrant: function(*args),
    "graph_break": lambda: None,
}
UNDER_TEST = {
    "rand": torch.rand,
    "dropout": functional.dropout,
    "dropout1d": functional.dropout1d,
    "checkpoint": checkpoint,
    "graph_break": torch._dynamo.graph_break,
}


def write_function(rng: random.Random, name: str, extra: list[str]) -> str:
    """The `extra` statements assign to `{v}`, if to anything. Some values are never used."""
    expressions = rng.choices(SMOOTH, k=rng.randint(1, 3)) + rng.choices(
        RANDOM, k=rng.randint(1, 2)
    )
    statements = [f"{{v}} = {x}" for x in expressions] + extra
    rng.shuffle(statements)
    values, lines = ["x"], [f"def {name}(x, w):"]
    for statement in statements:
        a = values[-1] if rng.random() < 0.8 else rng.choice(values)
        v, b, p = f"v{len(values)}", rng.choice(values), rng.choice([0.25, 0.5])
        lines.append(statement.format(v=v, a=a, b=b, p=p))
        values += [v] * ("{v}" in statement)
    return "\n    ".join([*lines, f"return {values[-1]} * w[-1]\n"])


def write_block(rng: random.Random) -> str:
    source, extra = "", []
    if rng.random() < 0.4:
        source = write_function(rng, "inner", [])
        extra.append(f"{{v}} = checkpoint(inner, {{a}}, w, use_reentrant={rng.random() < 0.3})")
    if rng.random() < 0.15:
        extra.append("graph_break()")
    return source + write_function(rng, "block", extra)


def define(source: str, names: dict[str, Any]) -> Callable[..., torch.Tensor]:
    names = VOCABULARY | names
    exec(source, names)
    return names["block"]


def train(
    block: Callable[..., torch.Tensor], leaves: list[torch.Tensor], depth: int, seed: int
) -> list[Any]:
    """All the batches go forward before the one backward pass. The generator's state comes last."""
    w, *batches = leaves = [x.clone().requires_grad_() for x in leaves]
    torch.manual_seed(seed)
    results = []
    for x in batches:
        for _ in range(depth):
            x = block(x.tanh(), w)
        results.append(x)
    sum(y.sin().sum() for y in results).backward()
    return [*results, *(x.grad for x in leaves), torch.rand(3)]


def check(seed: int) -> None:
    """Raises an AssertionError that shows the program, if Wootz and eager disagree on it."""
    rng = random.Random(seed)
    source = write_block(rng)
    dynamic = rng.choice([None, None, True, False])
    use_reentrant = rng.choice([True, False, False, None])  # None is no checkpoint around it.
    width, depth = rng.choice(SIZES[2:10]), rng.randint(1, 2)
    lengths = rng.choices(SIZES, k=rng.randint(1, 2))
    torch.manual_seed(seed)
    leaves = [torch.randn(n, width, dtype=torch.float64) / 2 for n in (width, *lengths)]
    expected = train(define(source, ORACLE), leaves, depth, seed)
    torch.compiler.reset()
    block = compiled(define(source, UNDER_TEST), dynamic)
    if use_reentrant is not None:
        block = partial(checkpoint, block, use_reentrant=use_reentrant)
    try:
        torch.testing.assert_close(train(block, leaves, depth, seed), expected)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}: {error}\n{source}"
            f"with {dynamic=}, {use_reentrant=}, {depth=}, {lengths=}, {width=}"
        ) from error


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
