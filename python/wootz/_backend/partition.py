"""Cuts an ATen graph into the parts that Wootz compiles and the nodes that stay in PyTorch.

What stays is the collectives, the drawing of seeds, and the operators that Wootz does not support.

Views, arithmetic on sizes and constants are *derived*: they move no data, so each side makes those
it needs from their sources. Only whole tensors cross, and results alias just as eager's do.
"""

from __future__ import annotations

import operator
from collections.abc import Collection

import torch
from torch import fx
from torch._ops import OpOverload

from wootz._backend import collectives, seeds
from wootz._backend.results import items_of, path_to, source_of_item
from wootz._backend.segment import Subgraph
from wootz._backend.serialize import is_size
from wootz._backend.training import SAVED
from wootz._errors import Error, WootzRuntimeError

_SIZE_OPERATORS = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)


class Partition:
    def __init__(self, module: fx.GraphModule) -> None:
        self.module = module
        self.unsupported: dict[fx.Node, str] = {}
        self._always_eager = {
            x for x in module.graph.nodes if collectives.is_distributed(x) or x.target is seeds.draw
        }
        self._position = {node: i for i, node in enumerate(module.graph.nodes)}
        self._sizes = {
            node.meta["val"].node.expr: node
            for node in module.graph.find_nodes(op="placeholder")
            if is_size(node.meta.get("val"))
        }

    def is_eager(self, node: fx.Node) -> bool:
        node = source_of_item(node)
        return node in self.unsupported or node in self._always_eager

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
                self._subgraph([node, *unpacking], items).source().imported()
            except WootzRuntimeError:
                raise  # A fault of Wootz must not pass for a missing operator.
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
        _, in_pytorch = self._close([*self.unsupported, *self._always_eager, *derived_results])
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
