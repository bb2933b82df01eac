"""A run of nodes that Wootz compiles as one Program."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from wootz import _core
from wootz._backend import layouts
from wootz._backend.serialize import serialize, tensor_maker
from wootz._backend.settings import Settings
from wootz._errors import WootzNotImplementedError


@dataclass
class Subgraph:
    module: fx.GraphModule
    inputs: list[fx.Node]
    nodes: list[fx.Node]
    outputs: list[fx.Node]

    def device(self) -> torch.device:
        """That of its tensors which are not on the CPU, if it has any."""
        values = pytree.tree_leaves([x.meta.get("val") for x in (*self.inputs, *self.nodes)])
        cpu = torch.device("cpu")
        others = {x.device for x in values if isinstance(x, torch.Tensor)} - {cpu}
        if len(others) > 1:
            raise WootzNotImplementedError("its tensors are on several GPUs")
        return others.pop() if others else cpu

    def imported(self) -> _core.TracedGraph:
        """Raises a `wootz.Error` with the reason, which may be empty, if Wootz cannot."""
        program, constants = serialize(self.module, self.inputs, self.nodes, self.outputs)
        self.device()  # refuses several
        graph = _core.TracedGraph(program, {name: x.cpu() for name, x in constants.items()})
        if graph.unsupported:
            raise WootzNotImplementedError(graph.unsupported[0][1])
        return graph


class Segment:
    """It is compiled on the first call, for the layouts that its inputs turn out to have."""

    def __init__(
        self,
        subgraph: Subgraph,
        settings: Settings,
        *,
        written: Collection[fx.Node],
        frozen: Collection[fx.Node],
        any_layout: Collection[fx.Node],
    ) -> None:
        self._graph = subgraph.imported()
        self._is_random = self._graph.is_random
        self._settings = settings
        self._device = subgraph.device()
        # The seed is the first argument, so the results come to its device.
        self._unused_seed = torch.zeros(2, dtype=torch.int64, device=self._device)
        self._bound_for_cpu = [
            i
            for i, node in enumerate(subgraph.outputs)
            if isinstance(value := node.meta["val"], torch.Tensor) and value.device != self._device
        ]
        inputs = list(enumerate(subgraph.inputs))
        self._guarded = [x.meta["val"] if x.op == "placeholder" else None for _, x in inputs]
        self._numbers = [(i, make) for i, x in inputs if (make := tensor_maker(x.meta["val"]))]
        self._written = [i for i, x in inputs if x in written]
        self._frozen = [i for i, x in inputs if x in frozen]
        self._live = [i for i, x in inputs if x not in frozen]
        self._output_strides = [
            layouts.traced_strides(value)
            if isinstance(value := node.meta["val"], torch.Tensor) and node not in any_layout
            else None
            for node in subgraph.outputs
        ]
        self._interleaved: list[int] | None = None
        self._model: _core.Model | None = None
        # By the identities of the weights, since instances of a module share one graph.
        self._frozen_models: dict[tuple[int, ...], _FrozenModel] = {}

    def run(self, *arguments: Any) -> Any:
        inputs = list(arguments)
        for i, make_tensor in self._numbers:
            inputs[i] = make_tensor(inputs[i])
        if self._interleaved is None:
            self._interleaved = layouts.interleaved(inputs, self._written)
        for i in self._interleaved:
            inputs[i] = inputs[i].clone()
        if self._frozen:
            model = self._frozen_model(inputs)
            results = self._settings.call(model, self._seed(), *[inputs[i] for i in self._live])
        else:
            self._model = model = self._model or self._compile(inputs)
            results = self._settings.call(model, self._seed(), *inputs)
        for i in self._interleaved:
            arguments[i].detach().copy_(inputs[i])
        if self._bound_for_cpu:
            return [x.cpu() if i in self._bound_for_cpu else x for i, x in enumerate(results)]
        return results

    def _seed(self) -> torch.Tensor:
        if not self._is_random:
            return self._unused_seed
        return torch.empty_like(self._unused_seed).random_()

    def _compile(self, inputs: Sequence[Any]) -> _core.Model:
        strides = list(map(layouts.input_strides, inputs, self._guarded))
        frozen = [x.cpu() if i in self._frozen else None for i, x in enumerate(inputs)]
        options = self._settings.options_for(self._device)
        return self._graph.compile([[1], *strides], [None, *frozen], self._output_strides, options)

    def _frozen_model(self, inputs: Sequence[Any]) -> _core.Model:
        weights = [inputs[i] for i in self._frozen]
        models, key = self._frozen_models, tuple(map(id, weights))
        if key not in models or not models[key].is_current(weights):
            models.pop(key, None)  # so that two copies of the weights are never held
            references = [weakref.ref(x, lambda _: models.pop(key, None)) for x in weights]
            models[key] = _FrozenModel(self._compile(inputs), weights, references)
        return models[key].model


class _FrozenModel:
    """A model, and the state of the weights that went into it."""

    def __init__(
        self, model: _core.Model, weights: Sequence[torch.Tensor], references: list[Any]
    ) -> None:
        self.model = model
        self._references = references
        self._versioned = [i for i, weight in enumerate(weights) if not weight.is_inference()]
        self._state = self._state_of(weights)

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._state_of(weights) == self._state

    def _state_of(self, weights: Sequence[torch.Tensor]) -> list[int]:
        versions = map(operator.attrgetter("_version"), map(weights.__getitem__, self._versioned))
        return [*map(torch.Tensor.data_ptr, weights), *versions]
