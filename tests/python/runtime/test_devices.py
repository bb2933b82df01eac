"""Finding devices, and their memory and generators."""

import json

import numpy as np
import pytest

import wootz
from tests.support.harness import run_program, run_python
from tests.support.toy_device import raises, upload, values
from wootz import Buffer, DType

maps = pytest.mark.maps
MIB = 1 << 20


@maps("torch.mps.device_count", "torch.mps.is_available")
def test_finding_devices():
    assert wootz.devices()[0] == wootz.CPU() == wootz.Device("cpu:0")
    auto = wootz.Device("auto")
    assert auto.kind == "cuda" if wootz.is_available("cuda") else auto.kind != "toy"
    assert not auto.name.startswith(("pthread-", "cpu-"))  # as PoCL names its emulation
    assert (wootz.device_count("toy"), wootz.is_available("toy")) == (2, True)
    assert (wootz.device_count("abacus"), wootz.is_available("abacus")) == (0, False)
    toy = wootz.Device("toy:1")
    assert (toy.kind, toy.index, toy.name, toy.is_host) == ("toy", 1, "toy", False)
    assert len({toy, wootz.Device("toy:1"), wootz.Device("toy")}) == 2
    for name, message in [("toy:2", "has toy:0, toy:1"), ("abacus", "known kinds"), ("toy:", "''")]:
        with raises(ValueError, message):
            wootz.Device(name)


def test_parse_devices():
    specs = [(1, [0]), ("2", [0, 1]), (-1, [0, 1]), ("auto", [0, 1]), ("1,", [1]), ([1, 0], [1, 0])]
    for spec, indices in specs:
        assert [d.index for d in wootz.parse_devices(spec, "toy")] == indices
    for spec in [0, 3, -2, "", "x", "0,0", "0,,1", [2], [-1], []]:
        with raises(ValueError, "toy|specification"):
            wootz.parse_devices(spec, "toy")


def test_registering_kinds():
    wootz.register_device_kind("unplugged", lambda: 1 / 0)
    with raises(ValueError, "no 'unplugged' device: the device's probe raised ZeroDivisionError"):
        wootz.Device("unplugged")
    for name in ["cpu", "toy", "a:b"]:
        with raises(ValueError, name):
            wootz.register_device_kind(name, list)


def test_with_no_driver_the_reason_is_given(tmp_path):
    script = """
import wootz
assert wootz.devices() == [wootz.CPU()] == [wootz.Device("auto")]
try:
    wootz.Device("opencl")
except wootz.Error as error:
    print(error)
"""
    no_drivers = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    no_drivers["CUDA_VISIBLE_DEVICES"] = ""
    assert "pocl-opencl-icd" in run_python("-c", script, **no_drivers)
    assert "pocl-opencl-icd" in run_program("wootz", "devices", **no_drivers).stdout


def test_the_command_lists_what_python_does():
    listed = json.loads(run_program("wootz", "devices", "--json").stdout)["devices"]
    built_in = [d for d in wootz.devices() if d.kind != "toy"]
    assert [(d["device"], d["name"]) for d in listed] == [(str(d), d.name) for d in built_in]


def test_a_forked_child_keeps_the_cpu_and_is_refused_the_gpu(opencl):
    script = """
import os, sys, wootz
buffer = wootz.Buffer.zeros(4, wootz.DType.int8, "opencl")
library = buffer.device.compile_shader("kernel void k(global char* x) {}")
wootz.synchronize()
if os.fork() == 0:
    for use in [buffer.to_numpy, buffer.device.synchronize, lambda: library.k(buffer)]:
        try:
            use()
        except RuntimeError as error:
            print("forked child" in str(error))
    del buffer, library
    with wootz.Stream():
        print(wootz.Buffer.zeros((), wootz.DType.int8).item())
    wootz.synchronize()
    sys.exit(0)
print(os.wait()[1], buffer[0].item())
"""
    assert run_python("-c", script).split() == ["True", "True", "True", "0", "0", "0"]


@maps("torch.mps.current_allocated_memory", "torch.mps.driver_allocated_memory")
@maps("torch.mps.empty_cache")
def test_memory_is_counted_cached_and_given_back(device):
    wootz.empty_cache()
    live, held = device.current_allocated_memory(), device.driver_allocated_memory()
    before = device.stats()
    buffer = Buffer(DType.uint8, MIB, device)
    assert device.current_allocated_memory() == live + MIB
    del buffer
    Buffer(DType.float32, MIB // 4, device)
    assert (device.current_allocated_memory(), device.driver_allocated_memory()) == (
        live,
        held + MIB,
    )
    after = device.stats()
    assert [after[k] - before[k] for k in ["allocations", "cache_hits", "frees"]] == [2, 1, 2]
    assert after["peak_allocated_bytes"] >= live + MIB and after["cached_bytes"] == MIB
    device.empty_cache()
    assert device.driver_allocated_memory() == held


@maps("torch.mps.set_per_process_memory_fraction", "torch.mps.recommended_max_memory")
def test_the_memory_fraction(device):
    device.empty_cache()
    limit = device.driver_allocated_memory() + 10 * MIB
    device.set_per_process_memory_fraction(limit / device.recommended_max_memory())
    Buffer.zeros(4 * MIB, DType.uint8, device)
    kept = Buffer(DType.uint8, 8 * MIB, device)
    with raises(MemoryError, r"4.0 MiB\) requested with .* in use, .* limit of"):
        Buffer(DType.uint8, 4 * MIB, device)
    assert values(upload([1], device)) == [1]
    device.set_per_process_memory_fraction(0)
    assert Buffer(DType.uint8, 8 * MIB, device).shape == kept.shape
    for fraction in [-0.1, 2.1, float("nan")]:
        with raises(ValueError, "from 0 to 2"):
            device.set_per_process_memory_fraction(fraction)
    with raises(TypeError, "must be a number"):
        device.set_per_process_memory_fraction("half")


def draw(device):
    return values(Buffer.rand(5, device=device))


@maps("torch.mps.manual_seed", "torch.mps.seed")
def test_seeds(device):
    device.manual_seed(-1)
    first = draw(device)
    assert draw(device) != first
    wootz.manual_seed(2**64 - 1)
    assert draw("toy:1") == first and draw(device) == first
    device.manual_seed(-1)
    device.seed()
    assert draw(device) != first
    with raises(ValueError, "64 bits"):
        device.manual_seed(2**64)


@maps("torch.mps.get_rng_state", "torch.mps.set_rng_state")
def test_generator_state(device):
    draw(device)
    state = device.get_rng_state()
    expected = draw(device)
    for saved in [state, bytes(state)]:
        device.set_rng_state(saved)
        assert draw(device) == expected
    with raises(ValueError, "16 bytes"):
        device.set_rng_state(b"short")


@pytest.mark.parametrize("dtype", [DType.bfloat16, DType.float16, DType.float32, DType.float64])
def test_distributions(dtype):
    wootz.manual_seed(0)
    uniform = Buffer.rand(100_001, dtype).astype(DType.float64).to_numpy()
    assert uniform.min() >= 0 and uniform.max() < 1
    assert np.histogram(uniform, 8, (0, 1))[0] == pytest.approx(12_500, rel=0.04)
    normal = Buffer.randn(100_001, dtype).astype(DType.float64).to_numpy()
    moments = [normal.mean(), normal.var(), np.mean(normal**4) / 3, normal[1:] @ normal[:-1] / 1e5]
    assert moments == pytest.approx([0, 1, 1, 0], abs=0.04)
