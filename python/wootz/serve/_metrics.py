"""What /metrics reports, beside prometheus_client's figures of the process."""

import time

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
CLIENT_LEFT = 499

disable_created_metrics()  # type: ignore[no-untyped-call]
REQUESTS = Counter("wootz_requests", "Requests that have ended.", ["route", "status"])
REQUEST_SECONDS = Histogram(
    "wootz_request_seconds", "Time until a response ended.", ["route"], buckets=_SECONDS
)
FIRST_BYTE_SECONDS = Histogram(
    "wootz_first_byte_seconds",
    "Time until a response began, which a stream does with its first text.",
    ["route"],
    buckets=_SECONDS,
)
PROMPT_TOKENS = Counter("wootz_prompt_tokens", "Tokens of prompts and inputs.", ["model"])
GENERATED_TOKENS = Counter("wootz_generated_tokens", "Tokens that were generated.", ["model"])
QUEUE_LENGTH = Gauge("wootz_queue_length", "Answers that run or wait.", ["model"])
CACHE_BYTES = Gauge("wootz_cache_bytes", "What all keys and values take.", ["model"])


class Measured:
    """Middleware that counts and times each request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status, is_complete = time.monotonic(), 0, False

        async def watch(message: Message) -> None:
            nonlocal status, is_complete
            if message["type"] == "http.response.start":
                status = message["status"]
                FIRST_BYTE_SECONDS.labels(_route(scope)).observe(time.monotonic() - start)
            elif not message.get("more_body"):
                is_complete = True
            await send(message)

        try:
            await self._app(scope, receive, watch)
        finally:
            REQUESTS.labels(_route(scope), status if is_complete else CLIENT_LEFT).inc()
            REQUEST_SECONDS.labels(_route(scope)).observe(time.monotonic() - start)


def _route(scope: Scope) -> str:
    """Never the path itself, of which clients could make up any number."""
    return str(scope["route"].path_format) if "route" in scope else "other"
