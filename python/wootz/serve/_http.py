"""Reads bodies and writes responses, for clients that may be slow or may leave."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from wootz.serve import _limits
from wootz.serve._errors import ApiError


async def read_json_body(request: Request, max_bytes: int) -> bytes:
    """Starlette's own limit would answer in plain text."""
    # A web page can send other types anywhere, but JSON only where the server has agreed to it.
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise ApiError(415, f"the Content-Type must be application/json, got '{kind}'")

    def require_room(size: int) -> None:
        if size > max_bytes:
            raise ApiError(413, f"the body is larger than the limit of {max_bytes} bytes")

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            require_room(len(body))
        return bytes(body)

    require_room(int(request.headers.get("content-length", 0)))
    try:
        return await asyncio.wait_for(read(), _limits.BODY_SECONDS)
    except asyncio.TimeoutError:
        message = f"the body did not arrive within {_limits.BODY_SECONDS} seconds"
        raise ApiError(408, message, headers={"Connection": "close"}) from None


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_json(content, inf_nan_mode="null")


def error_response(error: ApiError) -> Response:
    return JsonResponse(error.body(), error.status_code, error.headers)


class WhileConnected(Response):
    """Runs an application that responds, and cancels it if the client leaves first."""

    def __init__(self, respond: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._respond(scope, receive, send))
        # The body has been read, so the only message left is that of the client's leaving.
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
        finally:
            work.cancel()
            leaving.cancel()


class EventStream:
    """Server-sent events. The status is not sent before the first, so it can still be an error."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.has_started = False

    async def write(self, events: Iterable[Any], *, is_last: bool = False) -> None:
        if not self.has_started:
            self.has_started = True
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        body = b"".join(b"data: %b\n\n" % to_json(event) for event in events)
        if is_last:
            body += b"data: [DONE]\n\n"
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
