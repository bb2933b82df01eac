"""The exceptions of Wootz. Catch them as `wootz.Error` or as the built-in that each one is."""

import errno
import functools
import sys
from typing import Any


class Error(Exception):
    """The base of every error that Wootz raises."""


class WootzValueError(Error, ValueError, RuntimeError):
    """Eager PyTorch raises a RuntimeError for most such values, which its users catch."""


class WootzTypeError(Error, TypeError):
    pass


class WootzIndexError(Error, IndexError):
    pass


class WootzKeyError(Error, KeyError):
    pass


class WootzMemoryError(Error, MemoryError):
    pass


class WootzOSError(Error, OSError):
    pass


class WootzFileNotFoundError(WootzOSError, FileNotFoundError):
    pass


class WootzIsADirectoryError(WootzOSError, IsADirectoryError):
    pass


class WootzPermissionError(WootzOSError, PermissionError):
    pass


class WootzNotImplementedError(Error, NotImplementedError):
    pass


class WootzImportError(Error, ImportError):
    pass


class WootzZeroDivisionError(Error, ZeroDivisionError):
    pass


class WootzBufferError(Error, BufferError):
    pass


class WootzAttributeError(Error, AttributeError):
    pass


class WootzRuntimeError(Error, RuntimeError):
    pass


_FILE_ERRORS: dict[int, type[WootzOSError]] = {
    errno.ENOENT: WootzFileNotFoundError,
    errno.EISDIR: WootzIsADirectoryError,
    errno.EACCES: WootzPermissionError,
    errno.EPERM: WootzPermissionError,
}


@functools.cache
def _linalg_error_class(eagers: type) -> Any:
    def reduce(error: Exception) -> tuple[Any, ...]:
        return linalg_error, error.args

    return type("WootzLinAlgError", (WootzValueError, eagers), {"__reduce__": reduce})


def linalg_error(message: str) -> WootzValueError:
    """Also a `torch.linalg.LinAlgError`, in a program that has imported PyTorch."""
    torch = sys.modules.get("torch")
    error: WootzValueError = (
        WootzValueError if torch is None else _linalg_error_class(torch.linalg.LinAlgError)
    )(message)
    return error


def file_error(code: int, message: str) -> WootzOSError:
    """The error for an `errno`, of the subclass that Python itself would pick."""
    return _FILE_ERRORS.get(code, WootzOSError)(code, message)
