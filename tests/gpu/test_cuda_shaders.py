"""Kernels that users write in CUDA C++."""

import numpy as np
import pytest

import wootz
from tests.gpu.nvrtc import compile_source
from tests.support.toy_device import raises, upload, values
from wootz import Buffer, DType

SOURCE = """
typedef float real;
extern "C" __global__ void axpy(real* __restrict__ y, const real* x, real a) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += a * x[i];
}
extern "C" __global__ void numbers(long long* out, unsigned char small, long long large, int3 v) {
  out[0] = small; out[1] = large; out[2] = v.z;
}
namespace grid {
__global__ void places(int* out) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  out[y * gridDim.x * blockDim.x + x] = blockIdx.x + 10 * threadIdx.y;
}
}
__global__ void __launch_bounds__(4) reverse(int* x) {
  extern __shared__ int shared[];
  x += blockIdx.x * 4;
  shared[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = shared[3 - threadIdx.x];
}
template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }
template __global__ void twice<int>(int*);
struct Pair { int a; double b; };
extern "C" __global__ void takes_pair(int* x, Pair pair) { *x = pair.a; }
"""


@pytest.fixture(scope="module")
def library(cuda):
    return cuda.compile_shader(SOURCE)


@pytest.fixture(scope="module")
def compiled(cuda):
    """By NVIDIA's own compiler, with nothing of Wootz's in front of it."""
    for target in ["sm_75", "sm_80", "sm_90", "sm_100", "sm_110", "sm_120"]:
        try:
            cuda.load_library(compile_source("", target).cubin)
        except ValueError:
            continue
        return compile_source(SOURCE, target)
    pytest.skip(f"NVRTC has no cubin for {cuda.name}")


def floats(items, device):
    return upload(np.array(items, np.float32), device)


def test_parameters_have_their_types(library):
    assert sorted(repr(library[name]).removeprefix("<wootz.Shader ")[:-1] for name in library) == [
        "axpy(float* p0, float const* p1, float p2)",
        "grid::places(int* p0)",
        "numbers(long long* p0, unsigned char p1, long long p2, int3 p3)",
        "reverse(int* p0, extern __shared__ bytes)",
        "takes_pair(int* p0, Pair p1)",
        "twice<int>(int* p0)",
    ]
    assert library.reverse.max_group_size == 4


def test_kernels_take_buffers_and_numbers(cuda, library):
    y = floats([[1, 2], [3, 4]], cuda)
    x = Buffer(DType.float32, 2, cuda, pinned=True)
    x[:] = [10, 20]
    with wootz.Stream(cuda):
        library.axpy(y[:, 1], x[::-1], 2)
    assert values(y) == [[1, 42], [3, 24]]
    out = Buffer(DType.int64, 3, cuda)
    library.numbers(out, 255, -(2**40), (1, 2, 3), threads=1)
    assert values(out) == [255, -(2**40), 3]


@pytest.mark.parametrize("count", [1, 257, 768, 1000])
def test_no_thread_is_surplus(cuda, library, count):
    y = Buffer.zeros(1024, DType.float32, cuda)
    library.axpy(y, floats([1] * 1024, cuda), 1, threads=count)
    assert values(y) == [1] * count + [0] * (1024 - count)


def test_grids_groups_and_shared_memory(cuda, library):
    out = Buffer(DType.int32, (2, 4), cuda)
    library["grid::places"](out, threads=(4, 2), group_size=(2, 2))
    assert values(out) == [[0, 0, 1, 1], [10, 10, 11, 11]]
    library.reverse(out, 16)
    library["twice<int>"](out)
    assert values(out) == [[2, 2, 0, 0], [22, 22, 20, 20]]
    library.reverse(out, 60 << 10)
    assert values(out) == [[0, 0, 2, 2], [20, 20, 22, 22]]
    library["grid::places"](out, threads=(1, 1 << 16), group_size=(1, 1))
    with raises(ValueError, "65536 groups of 1 threads along axis 1"):
        cuda.synchronize()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ("axpy(y, y)", TypeError, "takes 3 arguments"),
        ("axpy(y, 1, 1)", TypeError, r"argument 1 .* \(float const\* p1\) takes a Buffer"),
        ("axpy(y, ints, 1)", TypeError, "takes float32, not int32"),
        ("numbers(y.view('int64'), 256, 0, (0, 0, 0))", ValueError, "cannot hold 256"),
        ("reverse(ints, 16, group_size=8)", ValueError, "from 1 to 4 threads"),
        ("reverse(ints, 2**20)", ValueError, "takes from 1 to"),
        ("takes_pair(ints, (1, 2))", NotImplementedError, "cannot be passed"),
    ],
)
def test_wrong_arguments_are_refused_before_the_launch(cuda, library, call, kind, message):
    y = floats([1] * 8, cuda)
    with raises(kind, message):
        eval(f"library.{call}", {"library": library, "y": y, "ints": y.view(DType.int32)})
    assert values(y) == [1] * 8


def test_includes_and_syntax_errors(cuda, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "answer.h").write_text("__global__ void k(int* x) { *x = 42; }\n")
    out = Buffer(DType.int32, (), cuda)
    cuda.compile_shader("#include <answer.h>", include_dirs=[tmp_path / "my headers"]).k(out)
    assert out.item() == 42
    with raises(ValueError, r"(?s)does not compile.*\(2\).*undefined"):
        cuda.compile_shader("__global__ void k(int* x) {\n *x = nowhere; }")
    assert list(cuda.compile_shader("")) == []


def test_a_saved_library_keeps_its_parameters(cuda, library, tmp_path):
    library.save(tmp_path / "kernels")
    loaded = cuda.load_library(tmp_path / "kernels")
    assert [repr(loaded[name]) for name in loaded] == [repr(library[name]) for name in library]
    y = floats([1], cuda)
    loaded.axpy(y, y, 1)
    assert y.item() == 2


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_ptx_and_cubins_take_each_argument_as_it_comes(cuda, compiled, form):
    loaded = cuda.load_library(bytes(cuda.load_library(getattr(compiled, form))))
    y = floats([1, 2], cuda)
    loaded.axpy(y[::-1], floats([10, 20], cuda), 0.5)
    assert values(y) == [11, 7]
    with raises(TypeError, "takes a number, not a Buffer"):
        loaded.axpy(y, y, y)
    with raises(TypeError, "takes int32, not float32"):
        loaded["twice<int>"](y)
    with raises(NotImplementedError, r"\(12-byte p3\)"):
        loaded.numbers(y, 255, -1, (1, 2, 3))
    with raises(ValueError, "cannot hold 256"):
        loaded.numbers(y, 256, -1, (1, 2, 3))


def test_what_is_no_library_is_refused(cuda, compiled):
    for damaged, message in [
        (b"", "not PTX, a cubin"),
        (SOURCE.encode(), "not PTX, a cubin"),
        (b".version 8.0\nnonsense", "the driver refuses"),
        (compiled.cubin[:20], "truncated"),
        (compiled.cubin[:-1], "truncated"),
        (compiled.cubin[: len(compiled.cubin) // 2], "truncated"),
        (compiled.cubin[:18] + b"\x3e\0" + compiled.cubin[20:], "not a cubin"),
    ]:
        with raises(ValueError, message):
            cuda.load_library(damaged)
