"""An operator with several results is one node, and `getitem` nodes take the results out."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from torch import fx


def source_of_item(node: fx.Node) -> fx.Node:
    while node.target is operator.getitem and isinstance(node.args[0], fx.Node):
        node = node.args[0]
    return node


def items_of(node: fx.Node) -> list[fx.Node]:
    """The nodes that take single results out of `node`; itself, if it has only one."""
    if not isinstance(node.meta.get("val"), list | tuple):
        return [node]
    return [x for user in node.users if user.target is operator.getitem for x in items_of(user)]


def path_to(item: fx.Node) -> Iterable[fx.Node]:
    """The `getitem` nodes from `item` back to its source."""
    while item.target is operator.getitem and isinstance(item.args[0], fx.Node):
        yield item
        item = item.args[0]
