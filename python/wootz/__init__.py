"""Wootz compiles PyTorch models to native code and runs them, with or without PyTorch."""

from wootz._compile import compile
from wootz._core import DType, KernelProfile, Model, Profile, TensorInfo, __version__
from wootz._errors import Error
from wootz._load import load

__all__ = [
    "DType",
    "Error",
    "KernelProfile",
    "Model",
    "Profile",
    "TensorInfo",
    "__version__",
    "compile",
    "load",
]
