"""Has PyTorch export a module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from wootz._errors import WootzNotImplementedError, WootzRuntimeError, WootzTypeError
from wootz._export.advice import explain_failure
from wootz._export.sizes import warn_of_fixed_sizes
from wootz._export.sparse_constants import sparse_matrices_replaced
from wootz._export.whole_operators import kept_whole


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
    example = _without_repeats((args, dict(kwargs or {})))
    try:
        with sparse_matrices_replaced(module), kept_whole(), _RecordContiguous():
            program = torch.export.export(module, *example, dynamic_shapes=dynamic_shapes)
    except WootzNotImplementedError:
        raise
    except Exception as error:
        raise WootzRuntimeError(explain_failure(module, error)) from error
    warn_of_fixed_sizes(program, module, example, dynamic_shapes)
    return program


class _RecordContiguous(TorchFunctionMode):
    """An export leaves out `x.contiguous()` if the example needs no copy, though other inputs may.

    It is recorded on an alias, so that the graph tells the result from `x` too.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.contiguous and args[0].layout == torch.strided:
            func, args = torch.ops.aten.contiguous.default, [torch.ops.aten.alias.default(args[0])]
        return func(*args, **(kwargs or {}))


def _without_repeats(example: Any) -> Any:
    """Given one tensor for two arguments, torch.export silently reads both from the second."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in seen:
            return tensor.detach().clone()
        seen.add(id(tensor))
        return tensor

    return pytree.tree_map_only(torch.Tensor, distinct, example)
