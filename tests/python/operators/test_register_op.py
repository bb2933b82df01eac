"""Models that call operators of their users' own."""

import ctypes
import os
import signal
import subprocess
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from tests.support.harness import ROOT, Accumulator, Function, run_program

X = torch.arange(6.0).reshape(2, 3)
SCALE = "registered::scale(Tensor x, float by=2.0) -> Tensor"
MIXED = (
    "registered::mixed(Tensor[] xs, int[] picks, str mode, Tensor? bias=None, *, bool flip=False)"
    " -> (Tensor, Tensor)"
)
PICK = "registered::pick(Tensor x) -> (Tensor, Tensor)"
C_KERNEL = """
#include <wootz/wootz.h>
const char* scale(void* context, const wootz_tensor* in, size_t in_count, const wootz_tensor* out,
                  size_t out_count) {
  const double by = *(const double*)in[1].data;
  if (in_count != 2 || out_count != 1 || by < 0) return "it cannot scale by that";
  for (int64_t i = 0; i < in[0].shape[0] * in[0].shape[1]; ++i) {
    ((float*)out[0].data)[i] = ((const float*)in[0].data)[i] * by;
  }
  return NULL;
}
"""

library = torch.library.Library("registered", "DEF")
for schema in (SCALE, MIXED, PICK):
    library.define(schema.partition("::")[2])
library.impl("scale", lambda x, by=2.0: x.new_empty(x.shape), "Meta")
library.impl("mixed", lambda xs, *_, **__: (xs[0].new_empty(3), xs[0].new_empty(2).long()), "Meta")


@torch.library.register_fake("registered::pick", lib=library)
def _(x):
    count = torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(count, x.shape[1]), x.new_empty(count, dtype=torch.int64)


@pytest.fixture(autouse=True)
def withdraw():
    yield
    for schema in (SCALE, MIXED, PICK):
        wootz.register_op(schema, None)


def compile_scaling(*by):
    function = Function(lambda x: torch.ops.registered.scale(x.T + 1, *by) - 1)
    return wootz.compile(function, (X,), dynamic_shapes=({0: torch.export.Dim("rows")},))


def test_unregistered_operator_is_listed():
    with pytest.raises(NotImplementedError, match=r"registered\.scale.*register_op"):
        compile_scaling()


def test_python_function_and_a_file_that_has_only_its_name(tmp_path):
    wootz.register_op(SCALE, lambda x, by: x * by)
    compile_scaling().save(tmp_path / "m.wootz", "native")
    wootz.register_op(SCALE, None)
    model = wootz.load(tmp_path / "m.wootz")
    with pytest.raises(NotImplementedError, match=r"registered\.scale\.default.*register_op"):
        model(X)
    assert "registered.scale" in run_program("wootz", "bench", tmp_path / "m.wootz").stderr
    wootz.register_op(SCALE, lambda x, by: x * by)
    x = torch.randn(5, 3)
    assert_array_equal(model(x), (x.T + 1) * 2 - 1)


def test_sizes_that_depend_on_data(tmp_path):
    calls = []

    def pick(x):
        calls.append(x)
        (rows,) = (x[:, 0] > 0).nonzero()
        return x[rows], rows

    def function(x):
        rows, numbers = torch.ops.registered.pick(x)
        return rows * numbers[:, None]

    wootz.register_op(PICK, pick)
    wootz.compile(Function(function), (X,)).save(tmp_path / "m.wootz", "native")
    model = wootz.load(tmp_path / "m.wootz")
    assert_array_equal(model(X), X[1:])
    assert_array_equal(model(X + 1), [[0, 0, 0], [4, 5, 6]])
    assert model(-X).shape == (0, 3)
    assert len(calls) == 3


def test_every_type_of_argument_arrives():
    seen = []

    def mixed(xs, picks, mode, bias, flip):
        seen.append((len(xs), picks, mode, bias, flip))
        return xs[0][0] + xs[1][1], np.array(picks)

    wootz.register_op(MIXED, mixed)
    function = Function(lambda x: torch.ops.registered.mixed([x, 2 * x], [4, 5], "é", flip=True))
    total, picks = wootz.compile(function, (X,))(X)
    assert seen == [(2, [4, 5], "é", None, True)]
    assert (total.tolist(), picks.tolist()) == ([6, 9, 12], [4, 5])


def test_c_function(tmp_path):
    command = ["cc", "-xc", "-", "-shared", "-fPIC", f"-I{ROOT}/include", "-o", tmp_path / "k.so"]
    subprocess.run(command, input=C_KERNEL, text=True, check=True)
    wootz.register_op(SCALE, ctypes.CDLL(str(tmp_path / "k.so")).scale)
    assert_array_equal(compile_scaling(3)(X), (X.T + 1) * 3 - 1)
    with pytest.raises(RuntimeError, match=r"scale\.default failed: it cannot scale by that"):
        compile_scaling(-1.0)(X)


def test_shader():
    source = """kernel void scale(global const float* x, float by, global float* y) {
        y[get_global_id(0)] = x[get_global_id(0)] * by; }"""
    wootz.register_op(SCALE, wootz.Device("opencl").compile_shader(source).scale)
    assert_array_equal(compile_scaling(3.0)(X), (X.T + 1) * 3 - 1)


def test_failures_of_a_kernel_reach_the_caller():
    wootz.register_op(SCALE, lambda x, by: x[0])
    model = compile_scaling()
    with pytest.raises(ValueError, match=r"must give float32 \[3, 2\], got float32 \[2\]"):
        model(X)
    wootz.register_op(SCALE, lambda x, by: {}["key"])
    with pytest.raises(KeyError):
        model(X)
    wootz.register_op("registered::scale(Tensor x) -> Tensor", lambda x: x)
    with pytest.raises(TypeError, match="passes 2 arguments"):
        model(X)
    wootz.register_op(SCALE, lambda x, by: x)
    assert_array_equal(model(X), X.T)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_child_runs_a_model_with_state_that_was_busy_at_the_fork():
    class Scaling(Accumulator):
        def forward(self, x):
            return self.total.add_(torch.ops.registered.scale(x))

    parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

    def hold_the_parent(x, by):
        if os.getpid() == parent:
            entered.set()
            forked.wait()
        return x * by

    wootz.register_op(SCALE, hold_the_parent)
    model, one = wootz.compile(Scaling(), (torch.ones(4),)), np.ones(4, np.float32)
    caller = threading.Thread(target=model, args=(one,))
    caller.start()
    entered.wait()
    if (child := os.fork()) == 0:
        answer = 0
        try:
            signal.alarm(60)
            model.reset()
            answer = int(model(one)[0])
        finally:
            os._exit(answer)
    forked.set()
    caller.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 12


@pytest.mark.parametrize(
    ("schema", "error", "message"),
    [
        ("scale(Tensor x) -> Tensor", ValueError, "no namespace"),
        ("a::b", ValueError, "needs parameters and results"),
        ("a::b(Tensor x -> Tensor", ValueError, "not closed"),
        ("a::b(Tensor) -> Tensor", ValueError, "a type and a name"),
        ("a::b c(Tensor x) -> Tensor", ValueError, "name is malformed"),
        ("a::b(Tensor(a!) x) -> Tensor", NotImplementedError, "may write to or alias 'x'"),
        ("a::b(Device d) -> Tensor", NotImplementedError, "'d' has the type Device"),
        ("a::b(Tensor x) -> ()", NotImplementedError, "no result"),
        ("a::b(Tensor x) -> (Tensor, int)", NotImplementedError, "a result is int"),
        (None, TypeError, "must be a string"),
    ],
)
def test_bad_schemas_are_refused(schema, error, message):
    with pytest.raises(error, match=message):
        wootz.register_op(schema, abs)
