"""Puts Wootz under an object of another library, in place."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from wootz._errors import WootzTypeError

_Object = TypeVar("_Object")


def optimize(obj: _Object, **options: Any) -> _Object:
    """Makes a `transformers.Trainer` train and evaluate through Wootz, and returns it.

    Args:
        obj: the Trainer. Its model keeps its class, its names and its checkpoints.
        options: those of `torch.compile(backend="wootz")`.
    """
    from wootz._optimize import trainer

    trainer.optimize(_as_trainer(obj), options)
    return obj


def restore(obj: _Object) -> _Object:
    """Undoes `optimize`, and returns the object."""
    from wootz._optimize import trainer

    trainer.restore(_as_trainer(obj))
    return obj


def _as_trainer(obj: object) -> Any:
    library = sys.modules.get("transformers.trainer")
    if library is None or not isinstance(obj, library.Trainer):
        raise WootzTypeError(f"expected a transformers.Trainer, got {type(obj).__name__}")
    return obj
