"""The commands that the `wootz` program hands over: `chat`, and `compile` for language models."""

import argparse
import json
import os
import sys
from collections.abc import Iterator

from wootz._errors import WootzFileNotFoundError
from wootz.text import load
from wootz.text._commands import add_loading_flags, flag, given, loading_options, run
from wootz.text._progress import progress

_SAMPLING = {
    "max_new_tokens": int,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "min_p": float,
    "repetition_penalty": float,
    "seed": int,
}


def _parser() -> argparse.ArgumentParser:
    program = argparse.ArgumentParser(prog="wootz")
    commands = program.add_subparsers(dest="command", required=True)
    compiling = commands.add_parser("compile", description="Compile a language model.")
    compiling.add_argument("-o", "--output", required=True, help="The file to write.")
    compiling.add_argument("--target", action="append", help="What to compile for.")
    compiling.add_argument("--json", action="store_true", help="Report in JSON.")
    chat = commands.add_parser("chat", description="Talk to a language model.")
    chat.add_argument("--prompt", help="Answer this and end. Default: each line of the input.")
    chat.add_argument("--system", help="The system message.")
    for name, kind in _SAMPLING.items():
        chat.add_argument(flag(name), type=kind, help="As for `generate`.")
    for command in (compiling, chat):
        command.add_argument("model", help="A hub name, a folder or, for chat, a .wootz file.")
        add_loading_flags(command)
    return program


def _compile(flags: argparse.Namespace) -> None:
    folder = os.path.dirname(flags.output) or "."
    if not os.path.isdir(folder):  # now, so that a bad path costs no compilation
        raise WootzFileNotFoundError(
            f"cannot write '{flags.output}': there is no folder '{folder}'"
        )
    options = loading_options(flags)
    # The cache has the usual targets, and any other needs the compiler.
    if flags.target:
        options["use_cached"] = False
    model = load(flags.model, **options)
    with progress(f"writing {flags.output}"):
        model.save(flags.output, flags.target)
    size = os.path.getsize(flags.output)
    report = {"path": flags.output, "bytes": size}
    print(json.dumps(report) if flags.json else f"{flags.output}: {size / 1e6:.1f} MB")


def _questions(flags: argparse.Namespace) -> Iterator[str]:
    if flags.prompt is not None:
        yield flags.prompt
        return
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def _chat(flags: argparse.Namespace) -> None:
    model = load(flags.model, **loading_options(flags))
    messages = [{"role": "system", "content": flags.system}] if flags.system else []
    for question in _questions(flags):
        messages.append({"role": "user", "content": question})
        answer = ""
        for piece in model.stream(messages, **given(flags, *_SAMPLING)):
            answer += piece
            print(piece, end="", flush=True)
        print()
        messages.append({"role": "assistant", "content": answer})


def main() -> int:
    flags = _parser().parse_args()
    return run(_compile if flags.command == "compile" else _chat, flags)


if __name__ == "__main__":
    sys.exit(main())
