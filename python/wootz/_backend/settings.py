"""The options of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from wootz import _core
from wootz._errors import WootzTypeError

_OWN_DEFAULTS = {"freeze": False, "fallback": True}


@dataclass(frozen=True)
class Settings:
    freeze: bool
    fallback: bool
    model_options: _core.Options
    call: Callable[..., Any]
    """Takes a Model and its arguments."""

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any]) -> Settings:
        known = [*_OWN_DEFAULTS, *_core.option_help()]
        for name in options:
            if name not in known:
                raise WootzTypeError(f"unknown option '{name}'; the options are {', '.join(known)}")
        given = {name: value for name, value in options.items() if value is not None}
        own = {name: given.pop(name, default) for name, default in _OWN_DEFAULTS.items()}
        for name, value in own.items():
            if not isinstance(value, bool):
                raise WootzTypeError(f"{name} must be True or False, got {value!r}")
        # Dynamo compiles again when PyTorch's number of threads changes.
        given.setdefault("threads", torch.get_num_threads())
        given.setdefault("autotune", mode is not None and mode.startswith("max-autotune"))
        # PyTorch's threads spin long after each of its operators, so they get Wootz's work too.
        # For another number of them, OpenMP would start and stop threads on every call.
        shares_threads = given["threads"] == torch.get_num_threads()
        call = _core.call_on_torch_threads if shares_threads else _core.Model.__call__
        return Settings(**own, model_options=_core.Options(given), call=call)
