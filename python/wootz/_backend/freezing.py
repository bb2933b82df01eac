"""Models that hold their weights, and are compiled again when those change."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor, nn

from wootz import _core
from wootz._backend.writes import Snapshot, fingerprint, picker

Compile = Callable[[Sequence[Any], Collection[int]], _core.Model]
"""Takes all the inputs, and the positions of those to freeze."""

# A weight *thaws*, and is read on every call, once it has spoilt this many models in a row, each
# within one period of calls. It freezes again when it has stayed the same for a period.
_MOST_SPOILT = 3
_PERIOD = 64


class FrozenModels:
    """Those of one Segment: one for each instance of a module, since instances share a graph."""

    def __init__(self, weights: Sequence[int], quantises: bool) -> None:
        self._weights = weights
        self._quantises = quantises
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._by_first_weight: dict[int, _Instance] = {}  # a guess, but a quick one
        self._lock = threading.RLock()

    def find(
        self, inputs: Sequence[Any], compile_model: Compile
    ) -> tuple[_core.Model, Sequence[Any]]:
        """A model that holds the weights' present values, and the inputs that it takes."""
        first = id(inputs[self._weights[0]])
        with self._lock:
            instance = self._by_first_weight.get(first)
            if instance is None or (model := instance.reuse(inputs)) is None:
                self._by_first_weight[first] = instance = self._instance_for(inputs)
                model = instance.update(inputs, compile_model)
            return model, instance.live(inputs)

    def _instance_for(self, inputs: Sequence[Any]) -> _Instance:
        key = tuple(id(inputs[i]) for i in self._weights)
        if key not in self._instances:
            self._by_first_weight.clear()
            self._instances = {k: x for k, x in self._instances.items() if x.model is not None}
            self._instances[key] = _Instance(self._weights, self._quantises)
        return self._instances[key]


class _Instance:
    def __init__(self, weights: Sequence[int], quantises: bool) -> None:
        self.model: _core.Model | None = None
        self.live = self._pick = picker([])
        self._weights = weights
        self._quantises = quantises
        self._frozen: list[int] = []
        self._snapshot = Snapshot([])
        self._storages: list[Any] = []
        self._calls = 0
        self._spoilt: Counter[int] = Counter()
        self._thawed: dict[int, int | None] = {}  # with the fingerprint of a period ago

    def reuse(self, inputs: Sequence[Any]) -> _core.Model | None:
        """The model, if it is plain to see that it holds these weights."""
        if self._thawed or not self._snapshot.is_untouched(self._pick(inputs)):
            return None
        self._calls += 1
        return self.model

    def update(self, inputs: Sequence[Any], compile_model: Compile) -> _core.Model:
        self._calls += 1
        if changed := self._snapshot.changed(self._pick(inputs)):
            self.model = None  # at once, so that two copies of the weights are never held
            self._thaw(inputs, [self._frozen[i] for i in changed])
        elif self._thawed and self._calls % _PERIOD == 0:
            self._settle(inputs)
        return self.model or self._freeze(inputs, compile_model)

    def _thaw(self, inputs: Sequence[Any], changed: Sequence[int]) -> None:
        if self._calls > _PERIOD:
            self._spoilt.clear()
        self._spoilt.update(changed)
        for i in changed:
            # Only what is frozen can be quantised.
            must_stay = self._quantises and isinstance(inputs[i], nn.Parameter)
            if self._spoilt[i] >= _MOST_SPOILT and not must_stay:
                self._thawed[i] = None

    def _settle(self, inputs: Sequence[Any]) -> None:
        before, self._thawed = self._thawed, {i: fingerprint(inputs[i]) for i in self._thawed}
        if self._thawed == before:
            self.model, self._thawed = None, {}

    def _freeze(self, inputs: Sequence[Any], compile_model: Compile) -> _core.Model:
        self._frozen = [i for i in self._weights if i not in self._thawed]
        self._pick = picker(self._frozen)
        self.live = picker(sorted(set(range(len(inputs))).difference(self._frozen)))
        weights: Sequence[Tensor] = self._pick(inputs)
        self._snapshot, self._calls = Snapshot(weights), 0
        # Of storages, because `swap_tensors` refuses a tensor that has a weak reference.
        self._storages = [weakref.ref(x.untyped_storage(), self._release) for x in weights]
        self.model = model = compile_model(inputs, set(self._frozen))
        return model

    def _release(self, _: object) -> None:
        self.model = None
