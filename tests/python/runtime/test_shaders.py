import numpy as np
import pytest

import wootz
from tests.support.toy_device import raises, upload, values
from wootz import Buffer, DType

maps = pytest.mark.maps
SOURCE = """
kernel void axpy(global float* y, global const float* x, float a) {
  y[get_global_id(0)] += a * x[get_global_id(0)];
}
kernel void numbers(global ulong* out, uchar small, ulong large, int3 triple) {
  out[0] = small; out[1] = large; out[2] = triple.z;
}
kernel void places(global int* out) {
  size_t place = get_global_id(1) * get_global_size(0) + get_global_id(0);
  out[place] = get_group_id(0) + 10 * get_local_id(1);
}
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void reverse(global int* x, local int* shared) {
  shared[get_local_id(0)] = x[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  x[get_global_id(0)] = shared[3 - get_local_id(0)];
}
"""


@pytest.fixture
def library(opencl):
    return opencl.compile_shader(SOURCE)


def floats(items, device):
    return upload(np.array(items, np.float32), device)


@maps("torch.mps.compile_shader")
def test_kernels_take_buffers_and_numbers(opencl, library):
    assert sorted(library) == ["axpy", "numbers", "places", "reverse"]
    y = floats([1, 2, 3], opencl)
    with wootz.profiler.profile() as trace:
        library.axpy(y, y, 2)
    library["axpy"](y, floats([1, 1, 1], opencl), np.float32(0.5), threads=2)
    library.axpy(y[:0], y[:0], 1)
    assert values(y) == [3.5, 6.5, 9]
    assert [(r.kind, r.name) for r in trace.records] == [("kernel", "axpy")]

    out = Buffer(DType.uint64, 3, opencl)
    library.numbers(out, 255, 2**64 - 1, (1, 2, 3), threads=1)
    assert values(out) == [255, 2**64 - 1, 3]


def test_grids_groups_and_group_memory(opencl, library):
    out = Buffer(DType.int32, (2, 4), opencl)
    library.places(out, threads=(4, 2), group_size=(2, 2))
    assert values(out) == [[0, 0, 1, 1], [10, 10, 11, 11]]
    library.reverse(out, 16)
    assert values(out) == [[1, 1, 0, 0], [11, 11, 10, 10]]


def test_kernels_see_views_and_pinned_memory_as_arrays(opencl, library):
    y = floats([[1, 2], [3, 4]], opencl)
    x = Buffer(DType.float32, 2, opencl, pinned=True)
    x[:] = [10, 20]
    with wootz.Stream(opencl):
        library.axpy(y[:, 1], x[::-1], 1)
    assert values(y) == [[1, 22], [3, 14]]


def test_includes(opencl, tmp_path, monkeypatch):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "my headers" / "inner.h").write_text("#define A 40\n")
    (tmp_path / "here.h").write_text("#define B 2\n")
    monkeypatch.chdir(tmp_path)
    source = '#include <outer.h>\n#include "here.h"\nkernel void k(global int* x) { *x = A + B; }'
    out = Buffer(DType.int32, (), opencl)
    opencl.compile_shader(source, include_dirs=[tmp_path / "my headers"]).k(out)
    assert out.item() == 42
    with raises(ValueError, "outer.h"):
        opencl.compile_shader(source)


def test_a_syntax_error_shows_the_log(opencl):
    with raises(ValueError, r"(?s)does not compile.*:2:.*undeclared"):
        opencl.compile_shader("kernel void k(global int* x) {\n *x = nowhere; }")
    assert list(opencl.compile_shader("")) == []


@maps("torch.mps.load_metallib")
def test_a_saved_library_loads_from_bytes_or_a_path(opencl, library, tmp_path):
    library.save(tmp_path / "kernels")
    saved = bytes(library)
    y = floats([1], opencl)
    for source in [saved, bytearray(saved), tmp_path / "kernels", str(tmp_path / "kernels")]:
        loaded = opencl.load_library(source)
        loaded.axpy(y, y, 1)
        assert repr(loaded.numbers) == repr(library.numbers)
    assert y.item() == 16
    for damaged in [b"", SOURCE.encode(), saved[:-1], saved[:-1] + bytes([saved[-1] ^ 1])]:
        with raises(ValueError, "shader library"):
            opencl.load_library(damaged)
    with raises(TypeError, "got int"):
        opencl.load_library(5)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("axpy(y, y)", TypeError, r"takes 3 arguments \(float\* y, float\* x, float a\)"),
        ("axpy(y, 1, 1)", TypeError, r"argument 1 .* \(float\* x\) takes a Buffer"),
        ("axpy(y, y, y)", TypeError, "takes a number, not a Buffer"),
        ("axpy(y, y, '1')", TypeError, "argument 2 of kernel 'axpy'"),
        ("axpy(y, ints, 1)", TypeError, "takes float32, not int32"),
        ("axpy(y, y.to('cpu'), 1)", ValueError, "is on cpu:0"),
        ("axpy(y, y, 1, threads=-1)", ValueError, "from 0 to"),
        ("axpy(y, y, 1, threads=(1, 1, 1, 1))", ValueError, "three axes"),
        ("axpy(y, y, 1, group_size=3)", ValueError, "must divide"),
        ("axpy(y, y, 1, group_size=0)", ValueError, "a group has from 1"),
        ("numbers(y.view('uint64'), 256, 0, (0, 0, 0))", ValueError, "cannot hold 256"),
        ("numbers(y.view('uint64'), 1.0, 0, (0, 0, 0))", TypeError, "takes an integer"),
        ("numbers(y.view('uint64'), 1, 0, 0)", TypeError, "takes 3 numbers"),
        ("reverse(ints, 16, group_size=2)", ValueError, "demands groups"),
        ("reverse(ints, 2**40)", ValueError, "takes from 1 to"),
        ("absent()", AttributeError, "no kernel 'absent'"),
    ],
)
def test_wrong_arguments_are_refused_before_the_launch(opencl, library, call, kind, message):
    y = floats([1] * 8, opencl)
    with raises(kind, message):
        eval(f"library.{call}", {"library": library, "y": y, "ints": y.view(DType.int32)})
    assert values(y) == [1] * 8


def test_a_device_that_takes_no_source_says_so():
    for name in ["cpu", "toy"]:
        with raises(NotImplementedError, f"{name}:0 takes no shader source"):
            wootz.Device(name).compile_shader(SOURCE)
