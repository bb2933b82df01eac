"""Complex tensors: every operator that takes them, their aliases, and how they cross."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import wootz
from tests.support.backend_oracle import assert_agrees, assert_same_gradients, compiled
from tests.support.eager_oracle import archive_of, assert_same_call, check, random
from tests.support.operator_cases import Batch, cases_of, has_overloads, runs_in_eager
from wootz._core import list_operators

OPERATORS = [x for x in list_operators() if has_overloads(x) and x.family != "random"]


def complex_random(*shape):
    return torch.view_as_complex(random(*shape, 2))


def complex_cases(info):
    """The operator's samples with imaginary parts added, where eager accepts that."""

    def widened(x):
        return torch.complex(x, random(*x.shape, 1)[..., 0]) if x.dtype == torch.float32 else x

    for case in cases_of(info, torch.float32):
        arguments = pytree.tree_map_only(torch.Tensor, widened, case.arguments)
        case = dataclasses.replace(case, arguments=arguments)
        tensors = case.tensors()
        is_complex = any(x.is_complex() for x in tensors)
        if is_complex and "edges" not in case.label and runs_in_eager(case):
            yield case


def run_together(cases):
    tensors = [x.clone() for case in cases for x in case.tensors()]
    return wootz.load(archive_of(Batch(cases), tensors))(tensors)


def check_operators(infos):
    """Gives the names of those that agree with eager. The others must be refused by name."""
    cases = [case for info in infos for case in complex_cases(info)]
    try:
        results = run_together(cases)
    except NotImplementedError as error:
        refused = dict(re.findall(r"^  (\S+): (.*)", str(error), re.M))
        assert all("complex" in reason for reason in refused.values()), refused
        cases = [case for case in cases if case.operator not in refused]
        results = run_together(cases)
    for case, actual in zip(cases, results, strict=True):
        if "empty" not in case.operator:
            torch.testing.assert_close(
                actual, case.in_eager(), equal_nan=True, msg=lambda x, c=case: f"{c.label}: {x}"
            )
    return {case.operator.split(".")[1] for case in cases}


@pytest.mark.parametrize(
    ("families", "expected"),
    [
        (
            {"arithmetic", "math", "logic"},
            "add mul div pow abs sgn exp log sqrt tanh asin eq where",
        ),
        ({"reductions", "linear algebra"}, "sum mean prod cumsum var norm matmul einsum addmm"),
    ],
    ids=["elementwise", "reductions"],
)
def test_arithmetic(families, expected):
    assert check_operators(x for x in OPERATORS if x.family in families) >= set(expected.split())


@pytest.mark.slow
def test_every_other_operator():
    done = {"arithmetic", "math", "logic", "reductions", "linear algebra", "lists", "numbers"}
    supported = check_operators(x for x in OPERATORS if x.family not in done)
    assert supported >= {"view", "as_strided", "cat", "pad", "index", "index_put", "conv2d"}


def test_branch_cuts_and_extremes():
    def function(z):
        names = ("sqrt", "log", "angle", "abs", "asin", "acos", "asinh", "acosh", "atanh", "atan")
        results = {name: getattr(torch, name)(z) for name in names}
        return results | {"tanh": (z * 30).tanh(), "far": (z * 1e200 + 1j).abs()}

    parts = itertools.product([-2.0, -0.5, -0.0, 0.0, 0.5, 2.0], repeat=2)
    check(function, torch.tensor([complex(*pair) for pair in parts], dtype=torch.complex128))
    check(lambda z: (z * 1e25) / (z.flip(0) * 1e25), complex_random(19))


def test_promotion_and_numbers():
    def function(z, x, n):
        made = torch.full([3], 1 - 2j) + torch.ones(3, dtype=torch.complex128)
        return z + x.double(), x * 2j, n + 1j, x.double() * z[0], z**1.5j, 2**z, made, z.bool()

    check(function, complex_random(3), random(3), torch.arange(3))


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_writes_through_parts(decompose):
    def function(z, x):
        before = z.conj() * 1
        z.real.mul_(2)
        z.imag[1:] = x[1:, :, 0]
        z[:, ::2] *= 1j
        torch.view_as_complex(x)[0].add_(z[1])
        return before, torch.view_as_real(z.T).sum(0), z.as_strided([2, 2], [3, 1], 1) + 0

    check(function, complex_random(3, 4), random(3, 4, 2) + 1, decompose=decompose)


def test_a_conjugate_that_outlives_a_write_is_refused():
    def function(z):
        conjugate = z.conj()
        z.add_(1)
        return conjugate * 2

    with pytest.raises(NotImplementedError, match="conjugated, is written to"):
        wootz.load(archive_of(function, complex_random(3)))


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 4, dtype=torch.complex64)
        self.phases = nn.Parameter(complex_random(8, 3).T[1, ::2])
        self.register_buffer("total", complex_random(4))

    def forward(self, z):
        y = self.linear(z) * self.phases
        self.total.add_(y.detach().sum(0))
        return y + self.total, y.abs()


def test_inputs_outputs_weights_and_state():
    torch.manual_seed(0)
    module = Filter()
    model = check(module, complex_random(3, 5), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert [str(x.dtype) for x in (*model.inputs, *model.outputs)].count(
        str(wootz.DType.complex64)
    ) == 2
    for z in (complex_random(5, 7).T, complex_random(2, 10)[:, ::2], complex_random(0, 5)):
        assert_same_call(model, module, z)
    z = complex_random(2, 5).conj()
    torch.testing.assert_close(model(z), module(z))
    assert model(complex_random(2, 5).numpy())[0].dtype == np.complex64


def test_rotary_embedding_is_fused():
    def rotate(x, phases):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * phases).flatten(
            2
        )

    model = check(rotate, random(2, 9, 16), complex_random(9, 8))
    kernels = model.profile(random(2, 9, 16), complex_random(9, 8)).kernels
    assert len([x for x in kernels if "aten.mul.Tensor" in x.operators]) == 1
    assert len(kernels) <= 3


def test_control_flow():
    def function(z):
        z = torch.cond(z.real.sum() > 0, lambda y: y * 1j, lambda y: y[:2].exp(), (z,))
        step = lambda i, y: (i + 1, y * y + 0.1j)  # noqa: E731
        return torch.while_loop(lambda i, y: i < 3, step, (torch.tensor(0), z * 0.1))[1]

    model = check(function, complex_random(5) + 9)
    assert_same_call(model, function, complex_random(5) - 9)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_backend(dynamic):
    def function(z, w):
        w[1:] += 1j
        return (z * w).exp(), z.T.conj() @ w.T.T, z.real * 2, torch.view_as_real(z + 1)

    torch.compiler.reset()
    assert_agrees(function, complex_random(5, 3).T, complex_random(3, 5) * 0.5, dynamic=dynamic)


def test_backend_with_frozen_weights():
    module, z = nn.Linear(5, 4, dtype=torch.complex128), complex_random(3, 5).cdouble()
    with torch.no_grad():
        torch.testing.assert_close(compiled(module, freeze=True)(z), module(z))


def test_gradients():
    def function(x, weight):
        spectrum = torch.fft.rfft(x) * torch.view_as_complex(weight)
        mixed = (spectrum[:, 1:] @ spectrum[:, 1:].mH).tanh()
        return torch.fft.irfft(spectrum), spectrum.abs(), mixed.imag, (spectrum + 1).angle()

    assert_same_gradients(function, random(3, 12).double() / 4, random(7, 2).double())
