"""The exceptions of Wootz. Catch them as `wootz.Error` or as the built-in that each one is."""

import errno


class Error(Exception):
    """The base of every error that Wootz raises."""


class WootzValueError(Error, ValueError):
    pass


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


def file_error(code: int, message: str) -> WootzOSError:
    """The error for an `errno`, of the subclass that Python itself would pick."""
    return _FILE_ERRORS.get(code, WootzOSError)(code, message)
