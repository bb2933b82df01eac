"""Every declared operator against eager PyTorch. A new declaration is tested with no code here."""

import importlib
import operator
import re
from typing import Any

import mpmath
import pytest
import torch

import wootz
from tests.support.harness import Function
from tests.support.operator_cases import (
    Batch,
    Case,
    cases_of,
    cases_of_sample,
    derived_cases,
    failures_of,
    has_overloads,
    overload_of,
    samples_of,
)
from wootz._core import list_operators

ATEN = [info for info in list_operators() if has_overloads(info)]
PYTHON = [info for info in list_operators() if not has_overloads(info)]
# Random numbers differ from eager's, so they are tested by their distributions instead.
FAMILIES = sorted({info.family for info in ATEN} - {"random"})


def family_cases(family: str, dtype: torch.dtype) -> list[Case]:
    cases = [case for info in ATEN if info.family == family for case in cases_of(info, dtype)]
    if dtype == torch.float64:  # Eager's has only seven digits. See the test of Airy's function.
        return [case for case in cases if "airy_ai" not in case.operator]
    return cases


def assert_no_failures(failures: list[str]) -> None:
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def test_schemas_are_atens() -> None:
    for info in ATEN:
        declared = torch._C.parse_schema(
            (info.schema if "::" in info.schema else f"aten::{info.schema}").replace("'", '"')
        )
        assert declared == overload_of(info.name)._schema


def is_core(name: str) -> bool:
    return torch.Tag.core in overload_of(name).tags


def test_all_of_core_aten_is_declared() -> None:
    names = {
        f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and schema.name != "aten::__doc__"
    }
    core = set(filter(is_core, names))
    assert len(core) > 150
    declared = {info.name for info in ATEN}
    declared |= {x.name.replace(".default", ".out") for x in ATEN if "out" in x.derived_forms}
    assert core - declared == set()


def test_every_sample_runs_in_eager() -> None:
    """Otherwise an operator whose sample is missing or wrong would pass untested."""
    idle = [
        f"{info.name}({sample})"
        for info in ATEN
        for sample in samples_of(info)
        if not any(cases_of_sample(info, sample, x) for x in (torch.float32, torch.int64))
    ]
    assert idle == []


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "dtype",
    [torch.float32, torch.int64]
    + [
        pytest.param(getattr(torch, name), marks=pytest.mark.slow)
        for name in ("float64", "float16", "bfloat16", "int32", "int8", "uint8", "bool")
    ],
    ids=lambda dtype: str(dtype).removeprefix("torch."),
)
def test_agrees_with_eager(family: str, dtype: torch.dtype) -> None:
    # Eager runs a few calls that PyTorch cannot export: in the rarer dtypes, and on lists.
    must_export = dtype in (torch.float32, torch.int64) and family != "lists"
    failures = failures_of(family_cases(family, dtype), must_export=must_export)
    assert_no_failures([x for x in failures if not is_fair_refusal(x, dtype)])


def is_fair_refusal(failure: str, dtype: torch.dtype) -> bool:
    """Eager takes a few calls that mean little, and has a complex32, which Wootz does not."""
    name = failure.partition("(")[0]
    refusable = {
        torch.uint8: name == "aten.affine_grid_generator.default",
        torch.bool: name == "aten.istft.default",
        torch.float16: re.search("complex numbers of half types|know the dtype", failure),
    }
    return "WootzNotImplementedError" in failure and bool(refusable.get(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "uint64"])
def test_core_agrees_in_the_other_integers(dtype: str) -> None:
    core = [info for info in ATEN if info.family in FAMILIES and is_core(info.name)]
    cases = [case for info in core for case in cases_of(info, getattr(torch, dtype))]
    assert_no_failures(failures_of(cases, must_export=False))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_after_decomposition(family: str) -> None:
    cases = [case for case in family_cases(family, torch.float32) if "edges" not in case.label]
    failures = failures_of(cases, decompose=True, must_export=family != "lists")
    for case in cases:
        own = [x for x in failures if x.startswith((f"{case.label}:", f"{case.label}, result"))]
        # What is not core may decompose into PyTorch's internal operators, which may be refused.
        refused = not is_core(case.operator) and all("WootzNotImplementedError" in x for x in own)
        if own and (refused or not decomposes_faithfully(case)):
            failures = [x for x in failures if x not in own]
    assert_no_failures(failures)


def decomposes_faithfully(case: Case) -> bool:
    """Whether PyTorch itself gets eager's answer from the decomposed program."""
    tensors = [x.clone() for x in case.tensors()]
    try:
        program = torch.export.export(Batch([case]), (tensors,)).run_decompositions()
        torch.testing.assert_close(program.module()(tensors)[0], case.in_eager(), equal_nan=True)
    except (AssertionError, TypeError):
        return False
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_in_place_and_out_forms(family: str) -> None:
    cases = []
    for info in ATEN:
        if info.family == family:
            for case in (cases_of(info, torch.float32) or cases_of(info, torch.int64))[:1]:
                cases += derived_cases(info, case)
    assert_no_failures(failures_of(cases))


def operands_for(name: str) -> list[tuple[float, ...]]:
    if name in ("sym_not", "and_", "or_"):
        return [(True, False), (False, False)]
    if name == "sym_ite":
        return [(True, 3, 4), (False, 1.5, 2.5)]
    if name in ("lshift", "rshift", "floordiv", "_sym_sqrt"):
        return [(7, 2)]
    return [(7, 3), (-7, 2), (7.5, 2.0)]


def test_functions_of_numbers() -> None:
    """Their operands are items of tensors, so that they are not known at export."""
    cases = []
    for info in PYTHON:
        module, name = info.name.split(".")
        if name in ("floor", "ceil"):
            continue  # PyTorch saves these only within guards; see test_import_shapes.py.
        if name in ("abs", "round", "xor") or (name.startswith("_sym_") and name != "_sym_sqrt"):
            continue  # Only torch.compile gives these of an item; see test_backend.py.
        function = getattr(importlib.import_module(module), name)

        def call(operands: list[torch.Tensor], function: Any = function) -> Any:
            numbers = [x.item() for x in operands]
            if function is operator.pow:
                torch._check(numbers[1] >= 0)
            result = function(*numbers)
            # PyTorch cannot save a bool result.
            return (
                torch.sym_ite(result, 1, 0) if isinstance(result, bool | torch.SymBool) else result
            )

        for values in operands_for(name):
            operands = [torch.tensor(x) for x in values[: info.schema.count("Scalar ")]]
            cases.append(Case(info.name, f"{info.name}{values}", call, {"operands": operands}))
    assert_no_failures(failures_of(cases))


def test_airys_function_in_float64() -> None:
    x = torch.linspace(-30, 30, 121, dtype=torch.float64)
    exact = torch.tensor([float(mpmath.airyai(value)) for value in x.tolist()], dtype=x.dtype)
    torch.testing.assert_close(
        wootz.compile(Function(lambda x: torch.special.airy_ai(x)), (x,))(x), exact
    )
