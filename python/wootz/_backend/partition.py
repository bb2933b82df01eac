"""Cuts an ATen graph into Segments and the nodes that stay in PyTorch, and joins them again.

What stays is the collectives, and the operators that Wootz does not support.

Views, arithmetic on sizes and constants are *derived*: they move no data, so each side makes those
it needs from their sources. Only whole tensors cross, and results alias just as eager's do.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from wootz._backend import collectives, layouts
from wootz._backend.results import items_of, path_to, source_of_item
from wootz._backend.segment import Segment, Subgraph
from wootz._backend.serialize import is_size, operator_name
from wootz._backend.settings import Settings
from wootz._errors import Error, WootzNotImplementedError

SAVED = "wootz_saved"
"""Marks, in `Node.meta`, a result that only the backward pass sees."""

_SIZE_OPERATORS = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)


class Boxed:
    """Takes its arguments in one list, which it empties, as AOTAutograd expects."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._boxed_call = True

    def __call__(self, box: list[Any]) -> Any:
        arguments = tuple(box)
        box.clear()
        return self._function(*arguments)


def compile_graph(
    module: fx.GraphModule,
    settings: Settings,
    *,
    resident: Collection[fx.Node],
    is_backward: bool = False,
) -> Boxed:
    """`resident` are the inputs that were there before the call: weights, or saved tensors."""
    collectives.overlap(module.graph, resident)
    partition = _Partition(module)
    written = _written_inputs(module.graph)
    frozen = resident if settings.freeze else ()
    weights = {x for x in frozen if isinstance(x.meta["val"], torch.Tensor)} - written

    def make_segments() -> dict[fx.Node, tuple[Subgraph, Segment]]:
        runs, any_layout = partition.subgraphs()
        return {
            last: (x, Segment(x, settings, written=written, frozen=weights, any_layout=any_layout))
            for last, x in runs.items()
        }

    try:
        segments = make_segments()
    except Error:
        partition.find_unsupported()
        _report(partition.unsupported, settings.fallback)
        segments = make_segments()
    graph = _Joiner(partition, is_backward).join(segments)
    return Boxed(fx.GraphModule(module, graph).forward)


def _written_inputs(graph: fx.Graph) -> set[fx.Node]:
    """The graph is functional but for the writes to its inputs."""
    return {
        node.args[0]
        for node in graph.nodes
        if isinstance(node.target, OpOverload)
        and node.target._schema.is_mutable
        and isinstance(node.args[0], fx.Node)
    }


def _report(unsupported: dict[fx.Node, str], fallback: bool) -> None:
    reasons = {}
    for node, reason in unsupported.items():
        # A user's operator that has effects or writes to its arguments comes wrapped.
        wrapped = next((x for x in node.args if isinstance(x, OpOverload)), None)
        if wrapped is not None:
            reasons[str(wrapped)] = ""
        elif node.target is not operator.getitem:
            reasons[operator_name(node)] = f" ({reason})" if reason else ""
    if not reasons:
        return
    listed = ", ".join(name + reason for name, reason in reasons.items())
    if not fallback:
        raise WootzNotImplementedError(
            f"Wootz does not support {listed}, and fallback=False forbids running it in PyTorch"
        )
    warnings.warn(
        f"Wootz does not support {listed}; that runs in PyTorch, between compiled parts. "
        "With options={'fallback': False} this is an error.",
        stacklevel=1,
    )


class _Partition:
    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        self.unsupported: dict[fx.Node, str] = {}
        self._distributed = set(filter(collectives.is_distributed, module.graph.nodes))
        self._position = {node: i for i, node in enumerate(module.graph.nodes)}
        self._sizes = {
            node.meta["val"].node.expr: node
            for node in module.graph.find_nodes(op="placeholder")
            if is_size(node.meta.get("val"))
        }

    def is_eager(self, node: fx.Node) -> bool:
        node = source_of_item(node)
        return node in self.unsupported or node in self._distributed

    def is_derived(self, node: fx.Node) -> bool:
        node = source_of_item(node)
        if node.op != "call_function" or self.is_eager(node):
            return node.op == "get_attr"
        if isinstance(node.target, OpOverload):
            return node.target.is_view or node.target in _SIZE_OPERATORS
        return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)

    def find_unsupported(self) -> None:
        """Imports each node by itself."""
        for node in self.module.graph.nodes:
            if node.op != "call_function" or node.target is operator.getitem or self.is_eager(node):
                continue
            items = [x for x in items_of(node) if x.meta.get("val") is not None]
            unpacking = [x for item in items for x in path_to(item)]
            try:
                self._subgraph([node, *unpacking], items).imported()
            except Error as error:
                self.unsupported[node] = str(error)

    def subgraphs(self) -> tuple[dict[fx.Node, Subgraph], set[fx.Node]]:
        """Each under the last node that it computes, and the results whose layout is free."""
        run_of: dict[fx.Node, int] = {}
        runs: list[list[fx.Node]] = [[]]
        *nodes, output = self.module.graph.nodes
        for node in nodes:
            if self.is_eager(node) and node.target is not operator.getitem:
                runs.append([])
            elif node.op == "call_function" and not (self.is_eager(node) or self.is_derived(node)):
                run_of[node] = run_of.get(source_of_item(node), len(runs) - 1)
                runs[run_of[node]].append(node)

        parts = [self._subgraph(run, []) for run in runs if run]
        derived_results = [x for x in output.all_input_nodes if self.is_derived(x)]
        _, in_pytorch = self._close([*self.unsupported, *self._distributed, *derived_results])
        read = {*in_pytorch, *(x for part in parts for x in part.inputs)}
        needed = read | set(output.all_input_nodes)
        for part in parts:
            part.outputs = [
                x
                for x in part.nodes
                if x in run_of and x in needed and x.meta.get("val") is not None
            ]
        any_layout = {x for x in output.all_input_nodes if x.meta.get(SAVED) and x not in read}
        lasts = [
            next(x for x in reversed(run) if x.target is not operator.getitem)
            for run in runs
            if run
        ]
        return dict(zip(lasts, parts, strict=True)), any_layout

    def _close(self, nodes: Collection[fx.Node]) -> tuple[set[fx.Node], set[fx.Node]]:
        """`nodes` with the derived ones that they need, and what all of these read."""
        inside, outside = set(nodes), set()
        pending = list(nodes)
        while pending:
            for operand in pending.pop().all_input_nodes:
                if operand in inside:
                    continue
                if self.is_derived(operand):
                    inside.add(operand)
                    pending.append(operand)
                else:
                    outside.add(operand)
        return inside, outside

    def _subgraph(self, nodes: Collection[fx.Node], outputs: list[fx.Node]) -> Subgraph:
        inside, outside = self._close(nodes)
        # An input's size, such as `s0*s1`, keeps its meaning only if its symbols are inputs too.
        for node in list(outside):
            for size in getattr(node.meta.get("val"), "shape", ()):
                if isinstance(size, torch.SymInt) and not size.node.expr.is_Symbol:
                    symbols = size.node.expr.free_symbols & self._sizes.keys()
                    outside.update(self._sizes[symbol] for symbol in symbols)
        in_order = self._position.__getitem__
        return Subgraph(
            self.module, sorted(outside, key=in_order), sorted(inside, key=in_order), outputs
        )


class _Joiner:
    """Builds the graph that Python runs: calls of Segments, eager nodes, and views of results."""

    def __init__(self, partition: _Partition, is_backward: bool) -> None:
        self._partition = partition
        self._is_backward = is_backward
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}

    def join(self, segments: dict[fx.Node, tuple[Subgraph, Segment]]) -> fx.Graph:
        *nodes, output = self._partition.module.graph.nodes
        for node in nodes:
            if node.op == "placeholder":
                self._copies[node] = self._graph.placeholder(node.name)
            elif self._partition.is_eager(node):
                self._copy(node)
                if collectives.is_wait(node):
                    # Some collectives are traced with their operand's layout, but give row-major.
                    self._copies[node] = self._as_traced(node)
            elif node in segments:
                subgraph, segment = segments[node]
                inputs = tuple(self._copies[x] for x in subgraph.inputs)
                results = self._graph.call_function(segment.run, inputs)
                for i, result in enumerate(subgraph.outputs):
                    self._copies[result] = self._graph.call_function(operator.getitem, (results, i))
        self._graph.output(fx.map_arg(output.args[0], self._value))
        return self._graph

    def _copy(self, node: fx.Node) -> None:
        self._copies[node] = self._graph.create_node(
            node.op,
            node.target,
            fx.map_arg(node.args, self._operand),
            fx.map_arg(node.kwargs, self._operand),
        )

    def _value(self, node: fx.Node) -> fx.Node | None:
        if node not in self._copies and self._partition.is_derived(node):
            self._copy(node)
        return self._copies.get(node)  # Missing are only the results that an operator leaves out.

    def _operand(self, node: fx.Node) -> fx.Node | None:
        if self._is_backward and node.op == "placeholder":
            # The forward pass may have saved it in a layout that the traced views do not fit.
            return self._as_traced(node)
        return self._value(node)

    def _as_traced(self, node: fx.Node) -> fx.Node:
        value, traced = self._copies[node], node.meta.get("val")
        if not isinstance(traced, torch.Tensor) or traced.ndim <= 1:
            return value
        return self._graph.call_function(layouts.in_order, (value, layouts.memory_order(traced)))
