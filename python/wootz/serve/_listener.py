"""The socket, and uvicorn on it."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from contextlib import ExitStack

import uvicorn
from starlette.types import ASGIApp

from wootz._errors import WootzOSError, WootzValueError
from wootz.serve import _limits


def bind(host: str, port: int, *, has_key: bool) -> socket.socket:
    """It does not listen yet, so that clients are refused, not kept waiting, while models load."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # Where a name has both, IPv4 is what more clients try.
        family, kind, protocol, _, address = min(found, key=lambda x: x[0] != socket.AF_INET)
        if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise WootzValueError(
                f"other machines could reach {host}; set WOOTZ_API_KEY to a key for clients to send"
            )
        with ExitStack() as on_failure:
            # Only with the protocol named does asyncio turn off Nagle's algorithm.
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            on_failure.pop_all()
    except OSError as error:
        raise WootzOSError(f"cannot listen on '{host}', port {port}: {error.strerror}") from None
    return listener


def serve(app: ASGIApp, listener: socket.socket, what: str) -> None:
    """Returns after SIGTERM, once the requests in progress are answered."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and proxies keep a connection, or they would send into a closed one.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_limits.SHUTDOWN_SECONDS,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which by default would kill the process.
    signal.signal(signal.SIGTERM, server.handle_exit)
    listener.listen()
    host, port = listener.getsockname()[:2]
    address = f"[{host}]" if listener.family == socket.AF_INET6 else host
    print(f"wootz: serving {what} at http://{address}:{port}/v1", file=sys.stderr)
    server.run([listener])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A forced end cancels the requests in progress, and uvicorn would log a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
