"""Has PyTorch save an export, and fills the gaps in what it can save."""

import json
import math
import operator
import threading
from collections import namedtuple
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.export.graph_signature import SymBoolArgument
from torch.utils import _pytree as pytree

from wootz._errors import (
    WootzNotImplementedError,
    WootzRuntimeError,
)
from wootz._export.sizes import names_of_sizes
from wootz._flex_attention import is_flex_attention, plain_arguments

_saving = threading.Lock()


def save(program: ExportedProgram, path: str) -> None:
    if any(isinstance(x.arg, SymBoolArgument) for x in program.graph_signature.output_specs):
        raise WootzNotImplementedError(
            "a result of the model is a Python bool that varies, which torch.export cannot save; "
            "return it as a tensor"
        )
    try:
        with (
            _saving,
            _containers_named(program),
            _signs_resolved(program),
            _rounding_allowed(),
            _sizes_named(program),
            _plain_flex_attention(program),
        ):
            torch.export.save(program, path)
    except Exception as error:
        raise WootzRuntimeError(f"torch.export cannot save the model: {error}") from error


@contextmanager
def _sizes_named(program: ExportedProgram) -> Iterator[None]:
    """A file has no place for the names of Dims but among the user's own notes."""
    meta = program.graph_module.meta
    notes = {**meta.get("custom", {}), "wootz_size_names": names_of_sizes(program)}
    with mock.patch.dict(meta, custom=notes):
        yield


@contextmanager
def _plain_flex_attention(program: ExportedProgram) -> Iterator[None]:
    """PyTorch can save neither its block mask nor the indexing in its functions."""
    with ExitStack() as changes:
        for module in list(program.graph_module.modules()):
            nodes = module.graph.nodes if isinstance(module, fx.GraphModule) else ()
            for node, plain in [(x, plain_arguments(x)) for x in nodes if is_flex_attention(x)]:
                references = node.args[3], node.args[4][-1]
                functions = {x.target: y for x, y in zip(references, plain[3:5], strict=True)}
                changes.enter_context(mock.patch.dict(module._modules, functions))
                changes.callback(setattr, node, "args", node.args)
                node.args = (*plain[:3], *references, *plain[5:])
        yield


@contextmanager
def _rounding_allowed() -> Iterator[None]:
    """PyTorch exports these functions of a dynamic size, but leaves them out of those it saves."""
    missing = {math.ceil, math.floor, operator.abs, round} - serialize._SYM_OPS
    serialize._SYM_OPS.update(missing)
    try:
        yield
    finally:
        serialize._SYM_OPS.difference_update(missing)


@contextmanager
def _signs_resolved(program: ExportedProgram) -> Iterator[None]:
    """Of a weight such as `z.conj()`, whose sign is only a flag, PyTorch saves the bytes alone."""
    flagged = [
        (table, name, tensor)
        for table in (program.state_dict, program.constants)
        for name, tensor in table.items()
        if isinstance(tensor, torch.Tensor) and (tensor.is_conj() or tensor.is_neg())
    ]
    try:
        for table, name, tensor in flagged:
            plain = tensor.detach().resolve_conj().resolve_neg()
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            table[name] = torch.nn.Parameter(plain, tensor.requires_grad) if is_parameter else plain
        yield
    finally:
        for table, name, tensor in flagged:
            table[name] = tensor


def _container_types(spec: pytree.TreeSpec) -> Iterator[Any]:
    if not spec.is_leaf():
        yield spec.context if spec.type is namedtuple else spec.type
        # PyTorch 2.9 has only the attribute, which later versions deprecate.
        for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
            yield from _container_types(child)


def _naming_of(container: Any, known: Any) -> Any:
    name = f"{container.__module__}.{container.__qualname__}"
    if known is None:
        return pytree._SerializeNodeDef(container, name, None, None)
    if container in torch.return_types.all_return_types:
        fields = json.dumps(container.__match_args__)
        return known._replace(serialized_type_name=name, to_dumpable_context=lambda _: fields)
    return known._replace(serialized_type_name=name)


@contextmanager
def _containers_named(program: ExportedProgram) -> Iterator[None]:
    """PyTorch saves only containers that were registered under a name.

    A user's named tuple has none. The result of `torch.max` may have one, but is saved without the
    names of its fields. They get theirs only for the save, so that PyTorch is left as it was.
    """
    table = pytree.SUPPORTED_SERIALIZED_TYPES
    unnamed = {
        container: table.get(container)
        for spec in program.call_spec
        for container in _container_types(spec)
        if container not in table
        or container in torch.return_types.all_return_types
        or table[container].serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND
    }
    table.update({container: _naming_of(container, known) for container, known in unnamed.items()})
    try:
        yield
    finally:
        for container, known in unnamed.items():
            if known is None:
                del table[container]
            else:
                table[container] = known
