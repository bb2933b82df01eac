"""Helpers for tests, for Buffers, NumPy arrays and torch tensors. Nothing here imports torch."""

from wootz.testing._comparison import assert_close
from wootz.testing._creation import make_tensor
from wootz.testing._file_check import FileCheck

__all__ = ["FileCheck", "assert_close", "make_tensor"]
