"""The command line of `wootz serve`, which the `wootz` program hands over."""

import argparse
import os
import sys

from wootz.serve import _limits
from wootz.text._commands import add_loading_flags, given, loading_options, run
from wootz.text._extras import require


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 65535, got '{text}'")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    program = argparse.ArgumentParser(prog="wootz")
    serve = program.add_subparsers(dest="command", required=True).add_parser(
        "serve",
        description="Serve language and embedding models with OpenAI's protocol.",
        epilog="If WOOTZ_API_KEY is set, clients must send that key.",
    )
    add = serve.add_argument
    add("models", nargs="+", metavar="[ID=]MODEL", help="A hub name, a folder or a .wootz file.")
    add("--host", default="127.0.0.1", help="The address to listen on. Default: %(default)s.")
    add("--port", type=_port, default=8000, help="0 takes a free one. Default: %(default)s.")
    add(
        "--max-body-bytes",
        type=_positive,
        default=_limits.BODY_BYTES,
        help="The largest request. Default: %(default)s.",
    )
    add(
        "--max-queue",
        type=_positive,
        default=_limits.QUEUE,
        help="How many answers may run or wait, for each model. Default: %(default)s.",
    )
    add("--max-cache-bytes", type=_positive, help="As for `load`, for each language model.")
    add_loading_flags(serve)
    return program


def _serve(flags: argparse.Namespace) -> None:
    for package in ("starlette", "uvicorn", "pydantic", "prometheus_client"):
        require(package, "the server", extra="serve")
    from wootz.serve import _access, _app, _listener, _models

    key = os.environ.get("WOOTZ_API_KEY", "").strip()
    options = loading_options(flags) | given(flags, "max_cache_bytes")
    # First, so that a bad address costs no compilation.
    with _listener.bind(flags.host, flags.port, has_key=bool(key)) as listener:
        models = _models.load_all(flags.models, options, flags.max_queue)
        app = _app.application(models, _access.Access(key, flags.host), flags.max_body_bytes)
        _listener.serve(app, listener, ", ".join(models))


if __name__ == "__main__":
    sys.exit(run(_serve, _parser().parse_args()))
