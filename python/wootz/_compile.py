"""`wootz.compile`, which takes a model from PyTorch the same way that a file does."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wootz import _core
from wootz._errors import WootzNotImplementedError, WootzRuntimeError, WootzTypeError

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module


def compile(
    module: Module | ExportedProgram,
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> _core.Model:
    """Compiles a module or an ExportedProgram for inference, with a snapshot of its weights.

    A module is exported first: `args`, `kwargs` and `dynamic_shapes` mean what they do in
    `torch.export.export`. The options are those of `wootz.load`.
    """
    checked = _core.Options(options)
    program = _as_exported_program(module, args, kwargs, dynamic_shapes)
    # A file and not memory, so that its pages can be dropped as the weights are packed.
    with tempfile.TemporaryDirectory(prefix="wootz-") as folder:
        path = os.path.join(folder, "model.pt2")
        _save(program, path)
        return _core.load_file(os.fsencode(path), checked)


def _as_exported_program(
    module: object, args: object, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    if isinstance(module, Mapping):
        raise WootzNotImplementedError(
            "this version of Wootz cannot compile several methods together; compile each by itself"
        )
    # Whoever holds a module has imported torch.
    if "torch" in sys.modules:
        import torch

        if isinstance(module, torch.nn.Module):
            return _export(module, args, kwargs, dynamic_shapes)
        if isinstance(module, torch.export.ExportedProgram):
            if args is not None or kwargs is not None or dynamic_shapes is not None:
                raise WootzTypeError(
                    "an ExportedProgram has its arguments and shapes already; "
                    "leave out args, kwargs and dynamic_shapes"
                )
            return module
    raise WootzTypeError(
        f"wootz.compile takes a torch.nn.Module or an ExportedProgram, got {type(module).__name__}"
        + ("; for a file, use wootz.load" if isinstance(module, str | os.PathLike) else "")
    )


def _export(
    module: Module, args: object, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    import torch

    if args is None and kwargs is not None:
        args = ()
    if not isinstance(args, tuple):
        raise WootzTypeError(
            "wootz.compile needs a tuple of example arguments, as in wootz.compile(module, (x,)); "
            f"got {type(args).__name__}"
        )
    try:
        return torch.export.export(module, args, dict(kwargs or {}), dynamic_shapes=dynamic_shapes)
    except Exception as error:
        message = f"torch.export cannot export {type(module).__name__}: {error}"
        raise WootzRuntimeError(message) from error


def _save(program: ExportedProgram, path: str) -> None:
    import torch

    try:
        torch.export.save(program, path)
    except Exception as error:
        raise WootzRuntimeError(f"torch.export cannot save the model: {error}") from error
