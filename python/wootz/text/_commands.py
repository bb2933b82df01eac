"""What the commands for language models share: the flags for loading, and the exit status."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from wootz import _core
from wootz._errors import Error

_INTERRUPTED = 130
_VALUES = ("threads", "precision", "weight_dtype", "cache_dtype", "revision", "device")
_SWITCHES = ("autotune", "trust_remote_code", "allow_pickle")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(flags: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(flags, name)) is not None}


def add_loading_flags(command: argparse.ArgumentParser) -> None:
    known = _core.option_help()
    for name in _VALUES:
        kind = int if name == "threads" else str
        command.add_argument(flag(name), type=kind, help=known.get(name, "As for `load`."))
    for name in _SWITCHES:
        help_text = known.get(name, "As for `load`.")
        command.add_argument(flag(name), action="store_const", const=True, help=help_text)


def loading_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load` that were given as flags."""
    return given(flags, *_VALUES, *_SWITCHES)


def run(command: Callable[[argparse.Namespace], None], flags: argparse.Namespace) -> int:
    """Gives the exit status. What the user can mend is one line on stderr."""
    try:
        command(flags)
    except (Error, OSError, UnicodeError) as error:
        print(f"wootz: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return _INTERRUPTED
    return 0
