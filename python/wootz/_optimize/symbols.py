"""Chooses which sizes of a call's leaves vary, and later tells which calls a trace serves."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import sympy
import torch
from torch import Tensor
from torch._dynamo.source import LocalSource
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from wootz._optimize.trees import Place

_PAST = {"keys", "values", "distinct_keys", "distinct_values"}
# In others, such as a slice, a comparison may decide the size of the result.
_SHAPED_BY_FORMULA = re.compile("conv|interpolate|upsample|_norm")
# Cost models take these in place of a 1.
_USUAL_ROWS = 2
_USUAL_PAST = 19


class Freedom(enum.Enum):
    """Which sizes vary. Those that the model's code or weights decide end up fixed anyway."""

    ALL = enum.auto()
    """Also a batch of 1 and a past of 1. Any other 1 is taken to be meant for broadcasting."""
    ALL_BUT_ONES = enum.auto()
    NONE = enum.auto()


def sizes_of(leaves: Sequence[Any]) -> list[Any]:
    return [size for x in leaves for size in (x.shape if isinstance(x, Tensor) else (x,))]


class Environment(ShapeEnv):
    """An operator asks about sizes to pick a kernel. The graph has the whole operator, so those
    questions need not limit what a trace serves, as the questions of the model's own code do."""

    operator: str | None = None
    """The name of the one that is being called."""

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        if sym_node.hint is not None and self._only_picks_a_kernel(sym_node.expr, sym_node.hint):
            return sympy.true if sym_node.hint else sympy.false
        return super().evaluate_sym_node(sym_node, *args, **kwargs)

    def _only_picks_a_kernel(self, question: Any, answer: object) -> bool:
        if self.operator is None or not isinstance(question, sympy.Rel):
            return False
        if isinstance(question, sympy.Eq | sympy.Ne):
            return bool(question.rhs == 1 and bool(answer) == isinstance(question, sympy.Ne))
        return _SHAPED_BY_FORMULA.search(self.operator) is not None


class Symbols:
    """Fake leaves that stand for those of a call, and for others of their kind."""

    def __init__(self, leaves: Sequence[Any], places: Sequence[Place], freedom: Freedom) -> None:
        self.environment = Environment(specialize_zero_one=False, duck_shape=False)
        self.mode = FakeTensorMode(
            shape_env=self.environment, allow_non_fake_inputs=True, static_shapes=True
        )
        self._freedom = freedom
        self._symbols: dict[object, Any] = {}
        placed = list(zip(leaves, places, strict=True))
        self._batch = next((x.shape[0] for x, at in placed if not at.objects and x.ndim), 0)
        self._repeats = next((x for x, at in placed if at.attribute == "repeats"), None)
        with self.mode:
            self.leaves = [self._stand_in(x, place) for x, place in placed]
        self._sizes = sizes_of(self.leaves)

    def condition(self) -> Callable[[list[int]], bool]:
        """Whether what the trace has assumed holds for the `sizes_of` a call."""
        text = self.environment.produce_guards_expression(self._sizes, ignore_static=False)
        body = re.sub(r"L\['t(\d+)'\]", r"sizes[\1]", text or "True")
        return cast("Callable[[list[int]], bool]", eval(f"lambda sizes: {body}", {**SYMPY_INTERP}))

    def _stand_in(self, x: Any, place: Place) -> Any:
        if not isinstance(x, Tensor):
            usual = _USUAL_ROWS if place.attribute == "repeats" else _USUAL_PAST
            return self._symbol((place.attribute, x), x, usual)
        shape = [self._size(x, axis, place) for axis in range(x.ndim)]
        return torch.empty(shape, dtype=x.dtype, device=x.device)

    def _size(self, x: Tensor, axis: int, place: Place) -> Any:
        size = x.shape[axis]
        if axis == 0 and place.attribute.startswith("distinct_"):
            return self._symbol("batch", size, _USUAL_ROWS)
        if axis == 0 and size == self._batch:
            return self._rows()
        if not place.objects:
            # Sizes that are equal by chance, as an image's sides are, must not be tied.
            return self._symbol((x.shape, axis), size)
        if place.attribute in _PAST and axis == x.ndim - 2:
            *outer, (_, layer_class) = place.objects
            return self._symbol((*outer, layer_class, size), size, _USUAL_PAST)
        return size

    def _rows(self) -> Any:
        if self._repeats is None or self._batch % self._repeats:
            return self._symbol("batch", self._batch, _USUAL_ROWS)
        distinct = self._symbol("batch", self._batch // self._repeats, _USUAL_ROWS)
        return distinct * self._symbol(("repeats", self._repeats), self._repeats, _USUAL_ROWS)

    def _symbol(self, key: object, size: int, in_place_of_one: int = 1) -> Any:
        example = in_place_of_one if size == 1 and self._freedom is Freedom.ALL else size
        if example <= 1 or self._freedom is Freedom.NONE:
            return size
        if key not in self._symbols:
            source = LocalSource(f"size{len(self._symbols)}")
            symbol = self.environment.create_symbol(example, source, DimDynamic.DYNAMIC)
            self.environment.var_to_range[symbol] = ValueRanges(1, int_oo)
            self._symbols[key] = self.environment.create_symintnode(symbol, hint=example)
        return self._symbols[key]
