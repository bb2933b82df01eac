"""Errors in the protocol's form."""

from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException

from wootz._errors import Error

_LONGEST_MESSAGE = 1000
"""A message may quote the request."""
_TYPES = {429: "rate_limit_error", 500: "server_error"}


class ApiError(HTTPException):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message[:_LONGEST_MESSAGE], headers)
        self.param = param and param[:_LONGEST_MESSAGE]
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status_code, "invalid_request_error")
        fields = {"message": self.detail, "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}


def invalid(param: str, problem: str, code: str | None = None) -> ApiError:
    return ApiError(400, f"{param}: {problem}", param=param, code=code)


def too_long(param: str, problem: str) -> ApiError:
    return invalid(param, problem, "context_length_exceeded")


def server_fault() -> ApiError:
    """It says no more, since an exception may name the machine's files."""
    return ApiError(500, "the server failed; its log has the cause")


def is_due_to_request(error: BaseException) -> bool:
    """Whether the engine refuses what was asked. A text that outgrows the whole cache counts."""
    return isinstance(error, Error) and isinstance(error, ValueError | IndexError | MemoryError)
