"""What a node of an FX graph passes to its operator."""

from __future__ import annotations

from typing import Any

from torch import fx


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Of a call of an ATen operator, by name and with the defaults."""
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    given = {x.name: value for x, value in zip(parameters, node.args, strict=False)}
    return {x.name: x.default_value for x in parameters} | given | dict(node.kwargs)
