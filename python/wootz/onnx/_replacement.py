"""Modules that stand where those of ONNX Runtime would."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from wootz._errors import (
    Error,
    WootzAttributeError,
    WootzFileNotFoundError,
    WootzNotImplementedError,
    WootzRuntimeError,
    WootzValueError,
)

# The release whose interface this follows. Programs compare it with the oldest that they accept.
_VERSION = "1.32.0"
_ERRORS = {
    "Fail": Error,
    "InvalidArgument": WootzValueError,
    "InvalidGraph": WootzValueError,
    "InvalidProtobuf": WootzValueError,
    "NoSuchFile": WootzFileNotFoundError,
    "NotImplemented": WootzNotImplementedError,
    "RuntimeException": WootzRuntimeError,
}
# Wootz has no telemetry, no log and no libraries to load ahead.
_IDLE = (
    "disable_telemetry_events",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
)


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _install(name: str, contents: dict[str, Any]) -> ModuleType:
    def refuse(attribute: str) -> None:
        raise WootzAttributeError(f"Wootz stands in for {name}, and has no '{attribute}'")

    module = module_from_spec(ModuleSpec(name, None, origin="wootz", is_package=True))
    vars(module).update(contents, __getattr__=refuse)
    sys.modules[name] = module
    return module


def replace_onnxruntime() -> None:
    """Makes `import onnxruntime` give Wootz from now on, whether or not that is installed."""
    if (present := sys.modules.get("onnxruntime")) is not None:
        if getattr(present.__spec__, "origin", None) == "wootz":
            return
        raise WootzRuntimeError(
            "onnxruntime is imported already, and its importers would go on using it; "
            "call replace_onnxruntime() before the imports that bring it in"
        )
    own = importlib.import_module("wootz.onnx")
    surface = {name: getattr(own, name) for name in own.__all__ if name != "replace_onnxruntime"}
    surface |= dict.fromkeys(_IDLE, _do_nothing)
    surface["get_all_providers"] = own.get_available_providers
    inner = {
        "onnxruntime_pybind11_state": surface | _ERRORS,
        "onnxruntime_inference_collection": surface,
        "build_and_package_info": {"package_name": "onnxruntime", "__version__": _VERSION},
    }
    modules = {name: _install(f"onnxruntime.capi.{name}", x) for name, x in inner.items()}
    capi = _install("onnxruntime.capi", modules)
    _install("onnxruntime", surface | {"capi": capi, "__version__": _VERSION})
