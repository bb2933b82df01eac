"""A generated matmul beside CLBlast's, on one OpenCL device."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from typing import Any

import torch

import wootz
from bench import models
from bench.runtime import median_seconds
from wootz import Buffer, Device

SIZE = 1024
MOST_ERROR = 1e-5

# From CL/cl.h and clblast_c.h.
ALL_DEVICES = 0xFFFFFFFF
DEVICE_NAME = 0x102B
COPY_HOST_POINTER = 1 << 5
ROW_MAJOR = 101
NOT_TRANSPOSED = 111


class MatMul(torch.nn.Module):
    def forward(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left @ right


class CLBlast:
    """SGEMM of two square matrices, which stay on the device that has the given name."""

    def __init__(self, device_name: str, left: torch.Tensor, right: torch.Tensor) -> None:
        self._opencl = ctypes.CDLL("libOpenCL.so.1")
        self._sgemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
        device = self._find_device(device_name)
        context = self._create("clCreateContext", None, 1, byref(device), None, None)
        self._queue = self._create("clCreateCommandQueue", context, device, c_uint64(0))
        self._result = torch.zeros_like(left)
        create = partial(self._create, "clCreateBuffer", context, c_uint64(COPY_HOST_POINTER))
        self._buffers = [create(*self._memory(x)) for x in (left, right, self._result)]

    def multiply(self) -> None:
        size = c_size_t(len(self._result))
        left, right, result = ((buffer, c_size_t(0), size) for buffer in self._buffers)
        layout = (ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, size, size, size)
        operands = (c_float(1), *left, *right, c_float(0), *result)
        self._check("CLBlastSgemm", self._sgemm(*layout, *operands, byref(self._queue), None))
        self._call("clFinish", self._queue)

    def result(self) -> torch.Tensor:
        source = (self._queue, self._buffers[-1], True, c_size_t(0))
        self._call("clEnqueueReadBuffer", *source, *self._memory(self._result), 0, None, None)
        return self._result

    @staticmethod
    def _memory(x: torch.Tensor) -> tuple[c_size_t, c_void_p]:
        return c_size_t(x.nbytes), c_void_p(x.data_ptr())

    @staticmethod
    def _check(name: str, status: int) -> None:
        if status != 0:
            sys.exit(f"{name} failed with status {status}")

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(name, getattr(self._opencl, name)(*arguments))

    def _create(self, name: str, *arguments: Any) -> c_void_p:
        function, status = getattr(self._opencl, name), c_int()
        function.restype = c_void_p
        handle = c_void_p(function(*arguments, byref(status)))
        self._check(name, status.value)
        return handle

    def _list(self, name: str, *arguments: Any) -> list[c_void_p]:
        handles, count = (c_void_p * 64)(), c_uint()
        getattr(self._opencl, name)(*arguments, len(handles), handles, byref(count))
        return [c_void_p(handle) for handle in handles[: count.value]]

    def _find_device(self, name: str) -> c_void_p:
        for platform in self._list("clGetPlatformIDs"):
            for device in self._list("clGetDeviceIDs", platform, c_uint64(ALL_DEVICES)):
                text = ctypes.create_string_buffer(1024)
                self._call("clGetDeviceInfo", device, DEVICE_NAME, c_size_t(len(text)), text, None)
                if text.value.decode().strip() == name.strip():
                    return device
        sys.exit(f"no OpenCL device is named {name!r}")


def check(name: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    error = (actual - expected).norm() / expected.norm()
    assert error <= MOST_ERROR, f"{name} has an error of {error}"


def run_and_wait(model: wootz.Model, inputs: list[Buffer]) -> None:
    model(*inputs)
    model.device.synchronize()


def compare_matmuls(device: Device) -> None:
    left, right = torch.randn(2, SIZE, SIZE)
    expected = left @ right
    peer = CLBlast(device.name, left, right)
    peer.multiply()
    check("CLBlast", peer.result(), expected)

    inputs = [Buffer.from_dlpack(x).to(device) for x in (left, right)]
    model = wootz.compile(MatMul(), (left, right), device=device)
    check("Wootz", torch.from_numpy(model(*inputs).to_numpy()), expected)
    calls: dict[str, Callable[[], None]] = {
        "CLBlast": peer.multiply,
        "Wootz": partial(run_and_wait, model, inputs),
    }

    seconds = dict(zip(calls, median_seconds(*calls.values()), strict=True))
    print(f"matmul of {SIZE}x{SIZE} float32 inputs")
    for name, time in seconds.items():
        ratio = seconds["CLBlast"] / time
        missed = "  below the goal of 1.0" if name == "Wootz" and ratio < 1 else ""
        rate = 2 * SIZE**3 / time / 1e9
        print(f"  {name:24}{time * 1e3:9.2f} ms{rate:9.1f} GFLOP/s{ratio:7.2f}x{missed}")


def count_launches(device: Device) -> None:
    chain = models.build("chain")
    inputs = chain.arguments
    model = wootz.compile(chain.module, inputs, device=device)
    check("chain", model(*inputs), chain.module(*inputs))
    launches = len(model.profile(*inputs).kernels)
    print(f"launches of chain: {launches}{'  above the goal of 1' if launches > 1 else ''}")


def main() -> None:
    torch.manual_seed(0)
    device = Device("opencl")
    print(device.name)
    compare_matmuls(device)
    count_launches(device)


if __name__ == "__main__":
    main()
