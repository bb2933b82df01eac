"""Finds the public names of the build. As a program, it records those that the manual shows.

PYTHONPATH=build/dev/python .venv/bin/python -m tests.support.public_names
"""

import ast
import enum
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass

import wootz
from tests.support.harness import ROOT, run_program
from wootz._backend.settings import Settings

RECORD = ROOT / "tests/data/public_names.txt"
MODULES = [
    "",
    ".lightning",
    ".multiprocessing",
    ".onnx",
    ".profiler",
    ".sparse",
    ".testing",
    ".text",
]
# Users only get these from functions, so their constructors may change.
NOT_CONSTRUCTED = {
    "LanguageModel",
    "ModelMetadata",
    "NodeArg",
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "SemiStructuredTensor",
    "Sequence",
    "SparseTensor",
}
CODE = r"```.*?```|`[^`]+`"
# Every class has these.
IMPLIED = {"__init_subclass__", "__reduce__", "__repr__"}


@dataclass(frozen=True)
class Name:
    line: str
    """As the record has it."""
    is_described: bool = True
    is_typed: bool = True


def is_public(name: str) -> bool:
    return not name.startswith("_")


@functools.cache
def stubs() -> ast.Module:
    return ast.parse((ROOT / "python/wootz/_core.pyi").read_text())


def definitions(body: list[ast.stmt], name: str) -> list:
    """Several, for an overloaded function."""
    return [node for node in body if getattr(node, "name", None) == name]


def parameters(function: ast.FunctionDef) -> list[ast.arg]:
    every = [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return [node for node in every if node.arg not in ("self", "cls")]


def function_name(path: str, function: ast.FunctionDef, is_described: bool) -> Name:
    is_typed = all(x.annotation for x in parameters(function)) and function.returns is not None
    if any(ast.unparse(x).endswith("property") for x in function.decorator_list):
        return Name(f"python {path}", is_described, is_typed)
    bare = ast.parse(ast.unparse(function)).body[0]
    for parameter in parameters(bare):
        parameter.annotation = None
    listed = re.sub(r"^(self|cls)\b(, )?(/(, )?)?", "", ast.unparse(bare.args))
    return Name(f"python {path}({listed})", is_described, is_typed)


def definition_of(thing: object) -> list:
    """From the stubs if it is native, and otherwise from its source."""
    if thing.__module__ == "wootz._core":
        return definitions(stubs().body, thing.__name__)
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body


def has_docstring(thing: object) -> bool:
    """nanobind makes one up from a function's signature."""
    if signatures := getattr(getattr(thing, "fget", thing), "__nb_signature__", None):
        return any(text for _, text, _ in signatures)
    return bool(inspect.getdoc(thing))


def class_names(path: str, kind: type) -> Iterator[Name]:
    yield Name(f"python {path}", bool(vars(kind).get("__doc__")))
    if issubclass(kind, enum.Enum):
        yield from (Name(f"python {path}.{member.name}") for member in kind)
    if is_dataclass(kind):
        yield from (Name(f"python {path}.{x.name}") for x in fields(kind) if is_public(x.name))
    (definition,) = definition_of(kind)
    for node in definition.body:
        if not isinstance(node, ast.FunctionDef):
            continue
        if node.name == "__init__":
            if kind.__name__ not in NOT_CONSTRUCTED:
                yield function_name(path, node, True)
        elif is_public(node.name):
            described = has_docstring(getattr(kind, node.name))
            yield function_name(f"{path}.{node.name}", node, described)
        elif node.name.endswith("__") and node.name not in IMPLIED:
            yield function_name(f"{path}.{node.name}", node, True)


def python_names() -> Iterator[Name]:
    for module in (importlib.import_module(f"wootz{suffix}") for suffix in MODULES):
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(thing):
                yield from class_names(path, thing)
            elif callable(thing):
                (definition,) = definition_of(thing)
                yield function_name(path, definition, has_docstring(thing))
            else:
                yield Name(f"python {path}", bool(thing.__doc__))


def option_names() -> Iterator[Name]:
    """The backend takes them all, and lists them when it is given another."""
    try:
        Settings.parse(None, {"?": None})
    except wootz.Error as error:
        yield from (Name(f"option {x}") for x in str(error).partition(" are ")[2].split(", "))


def command_names() -> Iterator[Name]:
    def entries(*command: str) -> list[tuple[str, str]]:
        result = run_program("wootz", *command, "--help")
        assert result.returncode == 0, result.stderr
        # Long flags push their help to the next line.
        return re.findall(r"^  (\S+).*?(?:(?:  +|\n {4,})(\S.*))?$", result.stdout, re.M)

    for word, help_text in entries():
        yield from (Name(f"command wootz {x}", bool(help_text)) for x in word.split(","))
        for flags, flag_help in [] if word.startswith("-") else entries(word):
            for flag in re.findall(r"-[\w-]+", flags):
                yield Name(f"command wootz {word} {flag}", bool(flag_help))


def environment_names() -> Iterator[Name]:
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp"))
    manual = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    for name in set(re.findall(r'\("(WOOTZ_\w+)"\)', sources)):
        yield Name(f"environment {name}", name in manual)


def c_names() -> Iterator[Name]:
    """Each declaration without its comments, so that a change to the ABI shows."""
    header = (ROOT / "include/wootz/wootz.h").read_text()
    body = header.partition('extern "C" {')[2]
    for found in re.finditer(r"^\w(?:/\*.*?\*/|\{.*?\}|[^;])*;", body, re.M | re.S):
        text = " ".join(re.sub(r"/\*.*?\*/", "", found[0], flags=re.S).split())
        has_comment = body[: found.start()].rstrip().endswith("*/")
        if text.startswith("enum"):
            yield from (Name(f"c {constant}") for constant in re.findall(r"\w+ = \w+", text))
        elif struct := re.fullmatch(r"typedef struct (\w+) \{ (.*); \} \1;", text):
            yield Name(f"c struct {struct[1]}", has_comment)
            for place, field in enumerate(struct[2].split("; ")):
                yield Name(f"c struct {struct[1]}, field {place}: {field}")
        else:
            yield Name(f"c {text}", has_comment)


def cpp_names() -> Iterator[Name]:
    """It is all inline, so only the names matter. tests/c/api_test.cpp has their uses."""
    header = (ROOT / "include/wootz/wootz.hpp").read_text()
    header = re.sub(
        r"namespace detail \{.*namespace detail|^ private:.*?^};", "", header, flags=re.M | re.S
    )
    header = re.sub(
        r"^ *template <.*\n|^.*\b(namespace|Handle::Handle)\b.*\n", "", header, flags=re.M
    )
    owner, previous = "", ""
    for line in header.splitlines():
        has_comment, previous = previous.lstrip().startswith("///"), line
        if found := re.match(r"(?:class|struct) (\w+) .*\{|using (\w+) =", line):
            owner = found[1] or found[2]
            yield Name(f"c++ wootz::{owner}", has_comment)
        elif found := re.match(r"\w[^(]* (\w+)\(", line):
            owner = ""
            yield Name(f"c++ wootz::{found[1]}", has_comment)
        elif owner and (found := re.match(r"  (?:\w[^(=]* )?(operator\(\)|\w+)\(", line)):
            yield Name(f"c++ wootz::{owner}::{found[1]}", has_comment)
        elif owner and (found := re.match(r"  [\w:]+ (\w+)(\{\}| = \w+)?;", line)):
            yield Name(f"c++ wootz::{owner}::{found[1]}")


@functools.cache
def public_names() -> list[Name]:
    kinds = python_names, option_names, command_names, environment_names, c_names, cpp_names
    return [name for names in kinds for name in names()]


@functools.cache
def words_in_the_manual() -> set[str]:
    """Names and flags in its code, whether in blocks or within a line."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    code = " ".join(x for page in pages for x in re.findall(CODE, page.read_text(), re.S))
    return {*re.findall(r"\w+", code), *re.findall(r"(?<![\w-])--?\w[\w-]*", code)}


def is_shown(line: str) -> bool:
    """Whether the manual has the last word of the name, or shows it in another way."""
    kind, _, name = line.partition(" ")
    word = re.split(r"[ .:]", name.partition("(")[0])[-1]
    # It gives wootz.h as the reference for C, and the dtypes of integers as ranges.
    if kind == "c" or name.startswith("wootz.DType."):
        return True
    # A special method is used through Python's syntax, and never by its name.
    return word in words_in_the_manual() or (word.endswith("__") and name.endswith(")"))


def shown() -> set[str]:
    return {name.line for name in public_names() if is_shown(name.line)}


def recorded() -> set[str]:
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    lines = recorded() | shown()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
