"""`wootz.compile`, which takes a model from PyTorch the same way that a file does."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from wootz import _core
from wootz._errors import WootzNotImplementedError, WootzTypeError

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
    _require_compilable(module)
    from torch.export import ExportedProgram

    from wootz import _export

    if not isinstance(module, ExportedProgram):
        module = _export.export(module, args, kwargs, dynamic_shapes)
    elif args is not None or kwargs is not None or dynamic_shapes is not None:
        raise WootzTypeError(
            "an ExportedProgram has its arguments and shapes already; "
            "leave out args, kwargs and dynamic_shapes"
        )
    # A file and not memory, so that its pages can be dropped as the weights are packed.
    with tempfile.TemporaryDirectory(prefix="wootz-") as folder:
        path = os.path.join(folder, "model.pt2")
        _export.save(module, path)
        return _core.load_file(os.fsencode(path), checked)


def _require_compilable(module: object) -> None:
    torch = sys.modules.get("torch")  # whoever holds a module has imported it
    if torch and isinstance(module, torch.nn.Module | torch.export.ExportedProgram):
        return
    if isinstance(module, Mapping):
        raise WootzNotImplementedError(
            "this version of Wootz cannot compile several methods together; compile each by itself"
        )
    raise WootzTypeError(
        f"wootz.compile takes a torch.nn.Module or an ExportedProgram, got {type(module).__name__}"
        + ("; for a file, use wootz.load" if isinstance(module, str | os.PathLike) else "")
    )
