"""Seeded random programs, called with layouts and sizes that differ from their example's.

Each call must give eager's results and leave eager's contents in the memory of its inputs, or be
refused with a reason that the program gives cause for, and leave that memory as it was.

    python -m tests.support.random_calls FIRST_SEED COUNT
"""

from __future__ import annotations

import math
import pickle
import random
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import wootz
from tests.support.eager_oracle import as_module, device_under_test
from tests.support.random_graphs import Program, Unfit, Writer, main

CALLS = 12

# What a refusal may say, and what the program must then have in it.
WRITE = r"_\("
REFUSALS = {
    "would drop an axis": "squeeze",
    "share memory only in some layouts": WRITE,
    "whose elements share memory": WRITE,
    "depends on the layout in memory|does not lie within its storage": "as_strided",
    "parts, as there were at export": "chunk",
    "exported for inputs where|settled at export|fixed at export": "",
}


@dataclass
class Arguments:
    """Two tensors of one shape, as views of one block of memory."""

    shape: list[int]
    order: list[int]  # of the axes in memory
    kind: str

    @classmethod
    def draw(cls, shape: list[int], rng: random.Random, kinds: list[str]) -> Arguments:
        axes = list(range(len(shape)))
        order = axes if rng.random() < 0.5 else rng.sample(axes, len(axes))
        return cls(shape, order, rng.choice(kinds))

    def make(self) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The memory, and the views."""
        sizes = [self.shape[axis] for axis in self.order]
        count = math.prod(sizes)
        memory = (torch.arange(2 * count + 1) * 37 % 23 - 11) / 4
        both = memory[: 2 * count]
        if self.kind == "halves":
            views = list(both.view(*sizes[:-1], 2, sizes[-1]).unbind(-2))
        elif self.kind == "alternating":
            views = list(both.view(*sizes, 2).unbind(-1))
        else:
            start = int(self.kind == "offset")
            views = list(memory[start : start + 2 * count].view(2, *sizes))
        if self.kind == "expanded":
            views = [x[:1].expand(sizes) for x in views]
        back = [self.order.index(axis) for axis in range(len(sizes))]
        return memory, [x.permute(back) for x in views]


class CallWriter(Writer):
    """Its statements name no size, so that they hold for other shapes."""

    LENGTHS = (3, 9)
    SHARE_OF_WRITES = 0.3

    def first_inputs(self) -> None:
        shape = self.random.sample(range(2, 7), self.random.randint(2, 3))
        self.example = Arguments.draw(shape, self.random, ["dense"] * 7 + ["halves"])
        for name, x in zip(("x00", "x01"), self.example.make()[1], strict=True):
            self.inputs[name] = self.values[name] = x

    def expressions(self) -> list[Callable[[], str]]:
        rare = [self.draw_squeeze, self.draw_squeeze, self.draw_strided]
        return [self.draw_view, self.draw_reshape, self.draw_reshape, self.draw_computed] * 4 + rare

    def alike(self, x: torch.Tensor) -> str:
        return self.random.choice([name for name, y in self.values.items() if y.shape == x.shape])

    def draw_view(self) -> str:
        name, x, axis, _ = self.pick_axis()
        before = ":, " * axis
        return name + self.random.choice(
            [
                f".transpose({axis}, {self.random.randrange(x.ndim)})",
                f".permute({self.random.sample(range(x.ndim), x.ndim)})",
                f"[{before}{self.random.choice(['1:', ':-1', '::2', '0', '-1'])}]",
                f".unsqueeze({self.random.choice([axis, -1])})",
                f".chunk(2, {axis})[0]",
            ]
        )

    def draw_reshape(self) -> str:
        name, x, axis, _ = self.pick_axis()
        last = self.random.randrange(axis, x.ndim)
        return name + self.random.choice(
            [".reshape(-1)", f".flatten({axis}, {last})", ".flatten()", ".ravel()", ".contiguous()"]
        )

    def draw_squeeze(self) -> str:
        name, x, axis, _ = self.pick_axis()
        dims = self.random.choice(["", 0, axis - x.ndim])
        return f"{name}.squeeze({dims})" + self.random.choice(["", "", ".reshape(-1)", ".sum()"])

    def draw_strided(self) -> str:
        name, x = self.pick()
        # Wootz reads no memory that lies between an input's elements, or before the first.
        if self.example.kind != "dense" or x.untyped_storage().nbytes() > 4 * x.numel() * 2:
            raise Unfit
        if x.numel() < 6 or x.storage_offset() > 0:
            raise Unfit
        return f"{name}.as_strided((2, 2), (1, 3){self.random.choice(['', '', ', 1'])})"

    def draw_computed(self) -> str:
        name, x, axis, _ = self.pick_axis()
        dim = self.random.choice([axis, axis - x.ndim])
        return self.random.choice(
            [
                f"{name} * 2",
                f"{name}.clone()",
                f"{name} - {self.alike(x)}",
                f"{name}.softmax({dim})",
                f"{name}.cumsum({dim})",
                f"{name}.sum({dim}, {self.random.random() < 0.5})",
            ]
        )

    def draw_write(self) -> str:
        name, x = self.pick()
        other = self.alike(x)
        return name + self.random.choice(
            [".add_(1)", ".neg_()", ".relu_()", f".add_({other}.clone())", "[..., 1:].mul_(2)"]
        )


def check_call(model: wootz.Model, program: Program, arguments: Arguments) -> str | None:
    """Gives the reason, if the model refuses."""
    (memory, ours), (eagers_memory, eagers) = arguments.make(), arguments.make()
    before = memory.clone()
    try:
        expected = program.function()(*eagers)
    except (RuntimeError, IndexError):
        return None
    try:
        actual = model(*ours)
    except ValueError as error:
        reason = str(error)
        assert any(
            re.search(words, reason) and re.search(cause, program.source)
            for words, cause in REFUSALS.items()
        ), f"it is refused for no good reason: {reason}"
        assert torch.equal(memory, before), f"it is refused after a write: {reason}"
        return reason
    torch.testing.assert_close([actual, memory], [expected, eagers_memory])
    return None


def check(seed: int) -> None:
    """Raises an AssertionError that shows the program and the call, if one goes wrong."""
    writer = CallWriter(seed)
    program, rng = writer.program(), writer.random
    call = example = writer.example
    is_dynamic = seed % 4 != 0
    try:
        # Copies that start their storage, unless there are gaps to keep.
        inputs = [x.clone() if example.kind == "dense" else x for x in example.make()[1]]
        shapes: Any = program.dynamic_shapes if is_dynamic else None
        module = as_module(program.function())
        model = wootz.compile(module, tuple(inputs), None, shapes, device=device_under_test())
        if seed % 3 == 0:
            model = pickle.loads(pickle.dumps(model))
        reason = check_call(model, program, example)
        assert reason is None or "storage offset" in reason, f"its example is refused: {reason}"
        for _ in range(CALLS):
            shape = [
                rng.choice([0, 1, 1, 1, 2, 7]) if is_dynamic and rng.random() < 0.4 else size
                for size in example.shape
            ]
            kinds = ["dense"] * 4 + ["halves", "alternating", "offset", "expanded"]
            call = Arguments.draw(shape, rng, kinds)
            if rng.random() < 0.4:
                call.order = example.order
            check_call(model, program, call)
    except Exception as error:
        raise AssertionError(
            f"seed {seed}: {error}\n{program.source}\nexported for {example}, called with {call}"
        ) from error


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), check))
