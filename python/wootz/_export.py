"""Has PyTorch export a module and save the result. Importing this imports torch."""

import json
import threading
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from wootz._advice import explain_failure, warn_if_training
from wootz._errors import WootzRuntimeError, WootzTypeError, WootzValueError

_saving = threading.Lock()


def export(
    module: torch.nn.Module, args: object, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    if args is None and kwargs is not None:
        args = ()
    if not isinstance(args, tuple):
        raise WootzTypeError(
            "wootz.compile needs a tuple of example arguments, as in wootz.compile(module, (x,)); "
            f"got {type(args).__name__}"
            + ("; pass arguments by name as kwargs=" if isinstance(args, Mapping) else "")
        )
    try:
        example_args, example_kwargs = _without_repeats((args, dict(kwargs or {})))
        program = torch.export.export(
            module, example_args, example_kwargs, dynamic_shapes=dynamic_shapes
        )
    except Exception as error:
        raise WootzRuntimeError(explain_failure(module, error)) from error
    warn_if_training(module, program)
    return program


def save(program: ExportedProgram, path: str) -> None:
    try:
        with _saving, _containers_named(program), _signs_resolved(program):
            torch.export.save(program, path)
    except Exception as error:
        raise WootzRuntimeError(f"torch.export cannot save the model: {error}") from error


def require_one_name_for_state(
    programs: Mapping[str, ExportedProgram], state: Iterable[str]
) -> None:
    """Methods share state by name, so one that has it under another would silently miss writes."""
    memory = {
        method: {
            name: tensor.untyped_storage().data_ptr()
            for name, tensor in {**program.state_dict, **program.constants}.items()
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
        }
        for method, program in programs.items()
    }
    for name in state:
        addresses = {tensors[name] for tensors in memory.values() if tensors.get(name)}
        for method, tensors in memory.items():
            other = next((other for other in tensors if tensors[other] in addresses), None)
            if name not in tensors and other is not None:
                raise WootzValueError(
                    f"the mutated buffer '{name}' is called '{other}' in the method '{method}'; "
                    "methods share buffers by qualified name, so give it the same one in each"
                )


def _without_repeats(example: Any) -> Any:
    """Given one tensor for two arguments, torch.export silently reads both from the second."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in seen:
            return tensor.detach().clone()
        seen.add(id(tensor))
        return tensor

    return pytree.tree_map_only(torch.Tensor, distinct, example)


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

    A user's named tuple has none, and neither has the result of `torch.max`. They get one for the
    time of the save, so that PyTorch is left as it was.
    """
    table = pytree.SUPPORTED_SERIALIZED_TYPES
    unnamed = {
        container: table.get(container)
        for spec in program.call_spec
        for container in _container_types(spec)
        if container not in table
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
