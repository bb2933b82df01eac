"""A run of nodes that Wootz compiles as one Program."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from wootz import _core
from wootz._backend import layouts
from wootz._backend.freezing import FrozenModels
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
        self._settings = settings
        self._device = subgraph.device()
        self._destination = torch.empty(0, dtype=torch.uint8, device=self._device)
        self._bound_for_cpu = [
            i
            for i, node in enumerate(subgraph.outputs)
            if isinstance(value := node.meta["val"], torch.Tensor) and value.device != self._device
        ]
        inputs = list(enumerate(subgraph.inputs))
        self._guarded = [x.meta["val"] if x.op == "placeholder" else None for _, x in inputs]
        self._numbers = [(i, make) for i, x in inputs if (make := tensor_maker(x.meta["val"]))]
        self._written = [i for i, x in inputs if x in written]
        weights = [i for i, x in inputs if x in frozen]
        self._frozen = FrozenModels(weights, settings.quantises) if weights else None
        self._output_strides = [
            layouts.traced_strides(value)
            if isinstance(value := node.meta["val"], torch.Tensor) and node not in any_layout
            else None
            for node in subgraph.outputs
        ]
        self._interleaved: list[int] | None = None
        self._model: _core.Model | None = None

    def run(self, *arguments: Any) -> Any:
        inputs = list(arguments)
        for i, make_tensor in self._numbers:
            inputs[i] = make_tensor(inputs[i])
        if self._interleaved is None:
            self._interleaved = layouts.interleaved(inputs, self._written)
        for i in self._interleaved:
            inputs[i] = inputs[i].clone()
        if self._frozen is not None:
            model, live = self._frozen.find(inputs, self._compile)
            results = self._settings.call(model, self._destination, *live)
        else:
            self._model = model = self._model or self._compile(inputs)
            results = self._settings.call(model, self._destination, *inputs)
        for i in self._interleaved:
            arguments[i].detach().copy_(inputs[i])
        if self._bound_for_cpu:
            return [x.cpu() if i in self._bound_for_cpu else x for i, x in enumerate(results)]
        return results

    def _compile(self, inputs: Sequence[Any], frozen: Collection[int] = ()) -> _core.Model:
        strides = list(map(layouts.input_strides, inputs, self._guarded))
        weights = [x.cpu() if i in frozen else None for i, x in enumerate(inputs)]
        options = self._settings.options_for(self._device)
        return self._graph.compile([[1], *strides], [None, *weights], self._output_strides, options)
