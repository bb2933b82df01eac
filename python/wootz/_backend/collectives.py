"""Functional collectives, which `torch.distributed` carries out between the compiled parts.

A collective is two nodes, its start and a wait for its result, and tracing leaves them side by
side. `overlap` puts work between them. It never drops, merges or reorders starts, since ranks
match collectives by their order and need not have the same graph.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import takewhile

from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from wootz._backend import seeds
from wootz._backend.results import source_of_item

_NAMESPACES = {"_c10d_functional", "_c10d_functional_autograd", "_dtensor", "device_mesh"}
_STARTS = {
    f"_c10d_functional::{name}{form}"
    for name in (
        "all_gather_into_tensor",
        "all_reduce",
        "all_to_all_single",
        "broadcast",
        "reduce_scatter_tensor",
    )
    for form in ("", "_coalesced")
}
_WAIT = "_c10d_functional::wait_tensor"


def is_distributed(node: fx.Node) -> bool:
    """Whether it communicates, or asks about the ranks."""
    return isinstance(node.target, OpOverload) and node.target.namespace in _NAMESPACES


def is_wait(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.name == _WAIT


def overlap(graph: fx.Graph, resident: Iterable[fx.Node]) -> None:
    """Reorders `graph`, so that collectives start early and are awaited late.

    Work on nothing but the `resident` inputs, such as a weight's cast or a recomputed activation,
    stays with its readers. Done early, it would neither fuse nor fold, and would hold memory.
    """
    *nodes, output = graph.nodes
    if not any(map(_is_start, nodes)):
        return
    on_demand = set(resident)
    stretch: list[fx.Node] = []
    order: list[fx.Node] = []
    for node in nodes:
        if node.op != "placeholder" and on_demand.issuperset(node.all_input_nodes):
            on_demand.add(node)
        if _is_fence(node):
            order += [*_Schedule(stretch, on_demand).order(), node]
            stretch = []
        else:
            stretch.append(node)
    for node in [*order, *_Schedule(stretch, on_demand).order()]:
        output.prepend(node)


def _is_start(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.name in _STARTS


def _is_fence(node: fx.Node) -> bool:
    """Whether it may have effects that the graph does not show, so that nothing may cross it."""
    if _is_start(node):
        return False
    if node.target is seeds.draw:
        return True
    if is_wait(node):
        # A caller may wait for a tensor, and then read that tensor and not the wait's result.
        (awaited,) = node.all_input_nodes
        return len(awaited.users) > 1 or not _is_start(source_of_item(awaited))
    if isinstance(node.target, OpOverload) and node.target.namespace not in ("aten", "prims"):
        return True
    return isinstance(node.target, HigherOrderOperator) or node.is_impure(impure_random=False)


class _Schedule:
    """Orders the nodes between two fences."""

    def __init__(self, nodes: list[fx.Node], on_demand: Collection[fx.Node]) -> None:
        self._nodes = nodes
        self._on_demand = on_demand
        self._pending = {node: position for position, node in enumerate(nodes)}
        self._placed: list[fx.Node] = []

    def order(self) -> list[fx.Node]:
        for start in filter(_is_start, self._nodes):
            self._place_overlapped(self._needed_by(start), horizon=start)
        self._place_overlapped(list(self._pending), horizon=None)
        return self._placed

    def _place_overlapped(self, nodes: list[fx.Node], horizon: fx.Node | None) -> None:
        """Each wait among `nodes` comes after the work before `horizon` that needs no wait."""
        for node in nodes:
            if is_wait(node):
                blocked: set[fx.Node] = set()
                for other in list(takewhile(lambda x: x is not horizon, self._pending)):
                    if is_wait(other) or not blocked.isdisjoint(other.all_input_nodes):
                        blocked.add(other)
                    elif other not in self._on_demand:
                        self._place(other)
            self._place(node)

    def _place(self, node: fx.Node) -> None:
        for needed in self._needed_by(node):
            del self._pending[needed]
            self._placed.append(needed)

    def _needed_by(self, node: fx.Node) -> list[fx.Node]:
        """Those of `node` and its ancestors that are still pending, in the graph's order."""
        needed: set[fx.Node] = set()
        unvisited = [node]
        while unvisited:
            if (next_node := unvisited.pop()) in self._pending and next_node not in needed:
                needed.add(next_node)
                unvisited += next_node.all_input_nodes
        return sorted(needed, key=self._pending.__getitem__)
