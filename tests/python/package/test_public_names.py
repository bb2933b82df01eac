"""The names that the manual shows keep working. Every public name has a description and a type."""

import ast
import pickle
import re

import pytest
import torch

import wootz
from tests.support.harness import BUILD, ROOT, Function, run_program
from tests.support.public_names import (
    RECORD,
    definitions,
    is_public,
    public_names,
    recorded,
    shown,
    stubs,
)
from wootz._containers import Record

NATIVE_CLASSES = [node for node in stubs().body if isinstance(node, ast.ClassDef)]


def assert_none(lines, problem):
    if lines:
        pytest.fail("\n  ".join([problem, *sorted(lines)]), pytrace=False)


def test_no_name_has_gone():
    assert_none(
        recorded() - {name.line for name in public_names()},
        "Programs that follow the manual rely on these. Bring them back, or give the upgrade step "
        f"in CHANGELOG.md and edit {RECORD.relative_to(ROOT)}. A new last parameter with a default "
        "needs only the edit.",
    )


def test_what_the_manual_shows_is_recorded():
    assert_none(
        shown() - recorded(),
        "The manual now shows these. Record them with "
        "`PYTHONPATH=build/dev/python .venv/bin/python -m tests.support.public_names`.",
    )


def test_only_what_the_manual_shows_is_recorded():
    assert_none(
        recorded() - shown(),
        f"The manual does not show these. Show them, or drop them from {RECORD.relative_to(ROOT)}.",
    )


def test_every_name_is_described():
    lacking = [name.line for name in public_names() if not name.is_described]
    assert_none(lacking, "These need a docstring, a comment on the line above, or help.")


def test_every_name_has_a_type():
    assert_none([name.line for name in public_names() if not name.is_typed], "These lack a type.")


def test_all_lists_what_the_package_shows():
    imported_apart = {"lightning", "multiprocessing", "onnx", "serve", "text"}
    visible = set(filter(is_public, vars(wootz))) - imported_apart
    assert visible == set(filter(is_public, wootz.__all__))


def test_stubs_have_the_names_of_the_extension():
    """Both ways: nothing is missing from the stubs, and they promise nothing that is not there."""

    def declared(body):
        names = {node.name for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        names |= {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
        names |= {node.targets[0].id for node in body if isinstance(node, ast.Assign)}
        return set(filter(is_public, names))

    assert declared(stubs().body) == set(filter(is_public, vars(wootz._core)))
    for node in NATIVE_CLASSES:
        members = vars(getattr(wootz._core, node.name))
        assert declared(node.body) == set(filter(is_public, members)), node.name


def test_stubs_have_the_keywords_of_the_extension():
    scopes = [(wootz._core, stubs().body)]
    scopes += [(getattr(wootz._core, node.name), node.body) for node in NATIVE_CLASSES]
    checked = 0
    for scope, body in scopes:
        for name, thing in vars(scope).items():
            signatures = getattr(thing, "__nb_signature__", ())
            if not signatures or not (is_public(name) or name in ("__init__", "__call__")):
                continue
            keywords = set(re.findall(r"[(,] ?(\w+):", signatures[0][0].rpartition("/")[2]))
            for function in definitions(body, name):
                stated = {x.arg for x in function.args.args + function.args.kwonlyargs} - {"self"}
                assert stated == keywords, f"{scope.__name__}.{name}"
                checked += len(stated)
    assert checked > 50


def test_the_library_exports_the_recorded_functions():
    functions = set(re.findall(r"^c (?!typedef).* (wootz_\w+)\(", RECORD.read_text(), re.M))
    library = run_program(
        "nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / "libwootz.so"
    )
    assert set(library.stdout.split()) == functions


def test_pickles_name_what_they_always_have():
    """These modules are private, but a pickle that was stored must still find its names."""
    model = wootz.compile(Function(lambda x: x.max(0)), (torch.ones(2),))
    buffer = wootz.Buffer.zeros(2, wootz.DType.float32)
    things = [model, model(buffer), Record("Output", {}), buffer.dtype, buffer.device]
    data = pickle.dumps(things, protocol=2)
    assert set(re.findall(rb"c(wootz[\w.]*)\n(\w+)\n", data)) == {
        (b"wootz._load", b"unpickle"),
        (b"wootz._containers", b"Record"),
        (b"wootz._containers", b"named_tuple"),
        (b"wootz._core", b"Buffer"),
        (b"wootz._core", b"DType"),
        (b"wootz._core", b"Device"),
    }
