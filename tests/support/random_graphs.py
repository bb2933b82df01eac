"""Seeded random programs of views, in-place writes, broadcasts, reductions and products.

A program is Python source, grown a statement at a time by running each in eager PyTorch. Its
results must match eager's exactly: sums take operands so coarse that no order of addition rounds,
and what an inexact function gives is rounded to a grid, far from any tie.

    python -m tests.support.random_graphs FIRST_SEED COUNT
"""

from __future__ import annotations

import copy
import math
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim

from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import archive_of, load

SIZES = (1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 19, 33, 67)
DTYPES = ("float32",) * 6 + ("float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8")
ROUTES = ("export", "dynamic shapes", "export", "decomposed", "backend")
MOST_ELEMENTS = 6000


def coarse(x: torch.Tensor) -> torch.Tensor:
    """Multiples of 1/4 up to 8, whose sums and sums of products are exact in float32."""
    return (x.float().nan_to_num().clamp(-8, 8) * 4).round() / 4


def on_grid(x: torch.Tensor) -> torch.Tensor:
    return (x * 8).round() / 8


VOCABULARY = {"torch": torch, "F": torch.nn.functional, "coarse": coarse, "on_grid": on_grid}


class Unfit(Exception):
    """The statement being drawn would have no single right answer."""


def repeats_elements(x: torch.Tensor) -> bool:
    span = sum(max(size - 1, 0) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return len(torch.arange(span + 1).as_strided(x.shape, x.stride()).unique()) < x.numel()


@dataclass
class Program:
    source: str
    inputs: list[torch.Tensor]
    dynamic_shapes: list[Any]

    def function(self) -> Callable[..., Any]:
        names = dict(VOCABULARY)
        exec(self.source, names)
        return names["program"]


class Writer:
    """Each `draw_` method gives an expression, or a statement, over the values so far."""

    LENGTHS = (6, 30)
    SHARE_OF_WRITES = 0.2

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.inputs: dict[str, torch.Tensor] = {}
        self.values: dict[str, torch.Tensor] = {}
        self.lines: list[str] = []
        self.filters: set[str] = set()  # A convolution's must have a fixed shape.

    def first_inputs(self) -> None:
        self.new_input([self.random.choice(SIZES) for _ in range(2)])

    def expressions(self) -> list[Callable[[], str]]:
        expressions = [self.draw_view] * 3 + [self.draw_elementwise] * 3
        expressions += [self.draw_rearrangement, self.draw_reduction] * 2
        return [*expressions, self.draw_product, self.draw_inexact, self.draw_indexing]

    def program(self) -> Program:
        self.first_inputs()
        expressions = self.expressions()
        length = self.random.randint(*self.LENGTHS)
        while len(self.lines) < length:
            known = set(self.inputs)
            try:
                if self.random.random() < self.SHARE_OF_WRITES:
                    statement = self.draw_write()
                    exec(statement, VOCABULARY | self.values)
                    self.lines.append(statement)
                else:
                    self.assign(self.random.choice(expressions)())
            except (Unfit, RuntimeError, IndexError, TypeError, ValueError):
                for name in set(self.inputs) - known:
                    del self.inputs[name], self.values[name]
        unused = [x for x in self.values if sum(x in line for line in self.lines) == 1]
        results = sorted({*unused, *self.random.choices(list(self.values), k=2)})
        lines = [f"def program({', '.join(self.inputs)}):", *self.lines]
        source = "\n    ".join([*lines, f"return [{', '.join(results)}]"])
        shapes = [
            None if x in self.filters else [Dim.AUTO] * self.values[x].ndim for x in self.inputs
        ]
        return Program(source, list(self.inputs.values()), shapes)

    def evaluate(self, expression: str) -> torch.Tensor:
        return eval(expression, VOCABULARY | self.values)

    def assign(self, expression: str) -> None:
        value = self.evaluate(expression)
        if value.numel() > MOST_ELEMENTS or value.ndim > 5:
            raise Unfit
        if value.numel() == 0 and self.random.random() < 0.8:
            raise Unfit
        name = f"v{len(self.lines):02}"
        self.values[name] = value
        self.lines.append(f"{name} = {expression}")

    def new_input(self, shape: Any, dtype: torch.dtype | None = None, limit: int = 0) -> str:
        """With a `limit`, of indices below it."""
        if math.prod(shape) > MOST_ELEMENTS:
            raise Unfit
        dtype = dtype or getattr(torch, self.random.choice(DTYPES))
        low, high = (0, limit) if limit else (-12, 13)
        x = torch.randint(low, high, tuple(shape), generator=self.generator)
        x = (x / 4 if dtype.is_floating_point else x > 0 if dtype == torch.bool else x).to(dtype)
        if dtype.is_floating_point and x.numel() > 8 and self.random.random() < 0.1:
            x.view(-1)[self.random.randrange(x.numel())] = self.random.choice([math.nan, math.inf])
        if x.ndim > 1 and self.random.random() < 0.2:
            x = x.mT.contiguous().mT
        name = f"x{len(self.inputs):02}"
        self.inputs[name], self.values[name] = x, x.clone()
        return name

    def pick(self) -> tuple[str, torch.Tensor]:
        """Mostly a recent value, so that chains grow long enough to fuse."""
        names = list(self.values)
        name = self.random.choice(names[-3:] if self.random.random() < 0.7 else names)
        return name, self.values[name]

    def pick_axis(self) -> tuple[str, torch.Tensor, int, int]:
        name, x = self.pick()
        axis = self.random.randrange(x.ndim)
        return name, x, axis, x.shape[axis]

    def partner(self, x: torch.Tensor, dtype: torch.dtype | None = None) -> str:
        """A value that broadcasts to `x`."""

        def fits(y: torch.Tensor) -> bool:
            sizes = zip(reversed(y.shape), reversed(x.shape), strict=False)
            return y.ndim <= x.ndim and all(a in (1, b) for a, b in sizes)

        known = [name for name, y in self.values.items() if fits(y) and dtype in (None, y.dtype)]
        if known and self.random.random() < 0.7:
            return self.random.choice(known)
        shape = [size if self.random.random() < 0.75 else 1 for size in x.shape]
        return self.new_input(shape[self.random.choice([0, 0, 1]) :], dtype)

    def subscript(self, x: torch.Tensor) -> str:
        def along(size: int) -> str:
            start = self.random.randrange(size // 2 + 1)
            end = self.random.randint(start + 1, size + 1)
            step = self.random.choice([1, 1, 2, 3])
            return self.random.choice([":", ":", f"{start}:{end}:{step}", f"{-1 - start}"])

        return f"[{', '.join(map(along, x.shape)) or '...'}]"

    def draw_view(self) -> str:
        name, x, axis, size = self.pick_axis()
        other = self.random.randrange(x.ndim)
        factor = self.random.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])
        spread = [self.random.choice(SIZES[:6]) if n == 1 else -1 for n in x.shape]
        return name + self.random.choice(
            [
                self.subscript(x),
                self.subscript(x),
                f".permute({self.random.sample(range(x.ndim), x.ndim)})",
                f".transpose({axis}, {other})",
                f".reshape({factor}, -1)",
                f".unflatten({axis}, ({math.gcd(size, factor)}, -1))",
                f".flatten({min(axis, other)}, {max(axis, other)})",
                f".unsqueeze({axis})",
                f".expand({self.random.choice([[], [2], [3]]) + spread})",
                f".diagonal({self.random.randint(-1, 1)}, {axis}, {other})",
                f".unfold({axis}, {self.random.randint(1, 4)}, {self.random.randint(1, 3)})",
                f".chunk({self.random.randint(2, 3)}, {axis})[-1]",
                ".contiguous()",
            ]
        )

    def draw_rearrangement(self) -> str:
        name, x, axis, _ = self.pick_axis()
        padding = [self.random.randint(-1, 3) for _ in range(2 * self.random.randint(1, 2))]
        mode = self.random.choice(["reflect", "replicate", "circular"])
        return self.random.choice(
            [
                f"{name}.flip({axis})",
                f"{name}.roll({self.random.randint(-5, 5)}, {axis})",
                f"{name}.repeat({[self.random.randint(1, 2) for _ in x.shape]})",
                f"{name}.repeat_interleave(2, {axis})",
                f"F.pad({name}, {padding}, value={self.random.randint(0, 2)})",
                f"F.pad({name}, {[abs(n) for n in padding]}, {mode!r})",
                f"torch.cat([{name}, {self.pick()[0]}], {axis})",
                f"torch.stack([{name}, {name} + 1], {axis})",
                f"{name}.tril({self.random.randint(-2, 2)})",
                f"{name}.clone()",
                f"{name}.sort(stable=True, dim={axis})[{self.random.randrange(2)}]",
            ]
        )

    def draw_elementwise(self) -> str:
        name, x = self.pick()
        kind = self.random.randrange(6)
        if kind == 0:
            return name + self.random.choice(
                [".neg()", ".abs()", ".relu()", ".floor()", ".clamp(-1, 2)", " * 0.5", " + 3"]
            )
        if kind == 1:
            dtype = self.random.choice([*DTYPES, "bool"])
            fits = "int" not in dtype or not x.is_floating_point()
            # A float beyond an integer's range converts to anything.
            return f"{name if fits else f'coarse({name}).abs()'}.to(torch.{dtype})"
        other = self.partner(x)
        if kind == 2:
            return f"torch.where({self.partner(x, torch.bool)}, {name}, {other})"
        if kind == 3:
            function = self.random.choice(["maximum", "minimum", "lt", "ge", "eq", "bitwise_xor"])
            return f"torch.{function}({name}, {other})"
        sign = self.random.choice(["+", "+", "-", "*", "*", "/", "//", "%"])
        if sign in ("/", "//", "%"):
            return f"coarse({name}) {sign} (coarse({other}).abs() + 1)"
        return f"{other} {sign} {name}"

    def summable(self, name: str) -> str:
        x = self.values[name]
        is_exact = x.dtype in (torch.float32, torch.float64) and torch.equal(x.float(), coarse(x))
        return name if is_exact or not x.is_floating_point() else f"coarse({name})"

    def draw_reduction(self) -> str:
        name, x, axis, _ = self.pick_axis()
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        keep = self.random.random() < 0.6
        return self.random.choice(
            [
                f"{self.summable(name)}.sum({axes}, {keep})",
                f"{self.summable(name)}.sum({axis}, {keep})",
                f"{self.summable(name)}.cumsum({axis})",
                f"{name}.amax({axes}, {keep})",
                f"{name} - {name}.amin({axis}, True)",
                f"{name}.argmax({axis}, {keep})",
                f"{name}.min({axis}, {keep})[1]",
                f"{name}.any({axis}, {keep})",
                f"F.max_pool2d({name}, 2, {self.random.randint(1, 2)}, 1, ceil_mode={keep})",
            ]
        )

    def draw_product(self) -> str:
        name, x, _, _ = self.pick_axis()
        if x.shape[-1] > 100:
            raise Unfit
        size = self.random.choice(SIZES)
        kind = self.random.randrange(5)
        left = self.summable(name) if x.dtype == torch.float32 else f"coarse({name})"
        if kind == 0:
            return f"{left} @ coarse({self.pick()[0]}).mT"
        if kind == 1 and x.ndim > 1 and x.shape[-2] < 20:
            weight = self.new_input([size, x.shape[-2], self.random.randint(1, 3)], torch.float32)
            self.filters.add(weight)
            return f"F.conv1d({left}, coarse({weight}), padding={self.random.randrange(2)})"
        batch = x.shape[:-2] if kind == 2 else ()
        return (
            f"{left} @ {self.summable(self.new_input([*batch, x.shape[-1], size], torch.float32))}"
        )

    def draw_inexact(self) -> str:
        name, _, axis, size = self.pick_axis()
        x = f"coarse({name})"
        expression = self.random.choice(
            [
                f"{x}.softmax({axis}) * 3.3",
                f"{x}.log_softmax({axis}) * 0.31",
                f"{x}.mean({axis}, True) * 0.77",
                f"F.layer_norm({x}.movedim({axis}, -1), [{size}], eps=0.1)",
                f"{x}.tanh()",
                f"{x}.sin()",
                f"F.gelu({x}) * 0.93",
            ]
        )
        if ((self.evaluate(expression) * 8 % 1 - 0.5).abs() < 1e-3).any():
            raise Unfit
        return f"on_grid({expression})"

    def draw_indexing(self) -> str:
        name, x, axis, size = self.pick_axis()
        if x.numel() == 0:
            raise Unfit
        kind = self.random.randrange(4)
        shape = list(x.shape) if kind < 2 else [self.random.choice(SIZES[:8])]
        # The remainder keeps it in range whatever is later written to it.
        index = f"{self.new_input(shape, torch.int64, size)} % {size}"
        return [
            f"{name}.gather({axis}, {index})",
            f"coarse({name}).scatter_add({axis}, {index}, coarse({name} * 2))",
            f"{name}.index_select({axis}, {index})",
            f"{name}[{':, ' * axis}{index} - {size}]",
        ][kind]

    def draw_write(self) -> str:
        name, x = self.pick()
        target = name + self.random.choice(["", self.subscript(x)])
        view = self.evaluate(target)
        if repeats_elements(x) or x.numel() == 0:
            raise Unfit
        source = self.partner(view)
        value = self.values[source]
        if value.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
            source += ".clone()"  # Eager leaves overlapping writes undefined.
        if not torch.can_cast(value.dtype, x.dtype):
            raise Unfit
        return target + self.random.choice(
            [
                f".copy_({source})",
                f".copy_({source})",
                f".add_({source})",
                f".mul_({source})",
                f".masked_fill_({source} > 0, 1)",
                ".fill_(1)",
                ".relu_()",
            ]
        )


def compile_for(route: str, program: Program) -> Any:
    function, inputs = program.function(), program.inputs
    if route == "backend":
        torch.compiler.reset()
        return compiled(function)
    shapes = program.dynamic_shapes if route == "dynamic shapes" else None
    decompose = route == "decomposed"
    return load(archive_of(function, *inputs, dynamic_shapes=shapes, decompose=decompose))


def check(seed: int) -> None:
    """Raises an AssertionError that shows the program, if Wootz and eager disagree on it."""
    program, route = Writer(seed).program(), ROUTES[seed % len(ROUTES)]
    ours, eagers = copy.deepcopy(program.inputs), copy.deepcopy(program.inputs)
    expected = program.function()(*eagers)
    try:
        actual = compile_for(route, program)(*ours)
        torch.testing.assert_close(
            [actual, ours], [expected, eagers], rtol=0, atol=0, equal_nan=True
        )
    except Exception as error:
        inputs = [f"{x.dtype}{list(x.shape)}".removeprefix("torch.") for x in program.inputs]
        raise AssertionError(
            f"seed {seed}, through {route}: {error}\n{program.source}\non {', '.join(inputs)}"
        ) from error


def main(first: int, count: int, check: Callable[[int], None] = check) -> int:
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except AssertionError as error:
            failures += 1
            print(error, flush=True)
    print(f"{count - failures} of {count} programs agree with eager")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2])))
