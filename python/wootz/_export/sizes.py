"""What became of the sizes that a user marked as dynamic."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.utils import _pytree as pytree


def _user_inputs(program: ExportedProgram) -> list[Any]:
    """What each leaf of the arguments was traced as."""
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        node.meta.get("val")
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
    ]


def names_of_sizes(program: ExportedProgram) -> dict[str, str]:
    """The name of each symbol's Dim. An export that was read from a file has none."""
    names: dict[str, str] = {}
    for traced in _user_inputs(program):
        for size in getattr(traced, "shape", ()):
            if not isinstance(size, torch.SymInt):
                continue
            environment = size.node.shape_env
            known = environment.var_to_sources
            for symbol in size.node.expr.free_symbols & known.keys():
                for source in known[symbol]:
                    key = source.name() if callable(source.name) else source.name
                    given = environment.source_name_to_debug_name.get(key, key)
                    if given.isidentifier():
                        names.setdefault(str(symbol), given)
    return names


def _marked_axes(spec: Any) -> Iterator[int]:
    axes = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
    return (axis for axis, x in axes if not (x is None or isinstance(x, int) or x == Dim.STATIC))


def warn_of_fixed_sizes(
    program: ExportedProgram, module: torch.nn.Module, example: Any, dynamic_shapes: Any
) -> None:
    """PyTorch fixes a size under Dim.AUTO in silence. `example` is the args and the kwargs."""
    if hasattr(dynamic_shapes, "dynamic_shapes"):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, *example)
    if not dynamic_shapes:
        return
    traced = dict(zip(map(id, pytree.tree_leaves(example)), _user_inputs(program), strict=True))
    by_name = _combine_args(module, *example)
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(by_name, dynamic_shapes, strict=True))
    fixed = []

    def note(path: pytree.KeyPath, given: Any, spec: Any) -> None:
        name = f"{path[0].key}{pytree.keystr(path[1:])}"  # type: ignore[attr-defined]
        for axis in _marked_axes(spec) if isinstance(given, torch.Tensor) else ():
            size = traced[id(given)].shape[axis]
            if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
                fixed.append(f"axis {axis} of {name!r} at {given.shape[axis]}")

    _tree_map_with_path(note, by_name, dynamic_shapes, tree_name="inputs")
    if fixed:
        warnings.warn(
            f"torch.export fixed a size that was marked as dynamic: {', '.join(fixed)}. The model "
            "takes no other. A size stays dynamic only if it is at least 2 in the example, and the "
            "model's code holds for others; Dim.DYNAMIC makes PyTorch say what fixes it.",
            stacklevel=5,
        )
