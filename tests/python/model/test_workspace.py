"""The memory that calls work in goes back when it is no longer needed, and only then."""

import time

import numpy as np
import pytest
import torch
from torch.export import Dim

import wootz
from tests.support.harness import export_to, run_python

DEVICES = [device for device in wootz.devices() if device.kind in ("cpu", "cuda", "opencl")]
MIB = 1 << 20
SMALL, LARGE = np.ones((1, 8), np.float32), np.ones((1 << 15, 8), np.float32)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A large call has 32 MiB of intermediates, and a result of 4."""
    layers = torch.nn.Linear(8, 256), torch.nn.ReLU(), torch.nn.Linear(256, 32)
    path = tmp_path_factory.mktemp("workspace") / "model.pt2"
    module = torch.nn.Sequential(*layers).eval()
    return export_to(path, module, torch.ones(2, 8), dynamic_shapes=({0: Dim("batch")},))


@pytest.fixture(params=DEVICES, ids=str)
def model(request, archive):
    model = wootz.load(archive, device=request.param)
    model(SMALL)
    wootz.empty_cache()
    return model


def grow(model):
    """Makes a large call. Gives a function that says whether any of its memory is still held."""
    before = model.device.driver_allocated_memory()
    model(LARGE)
    assert model.device.driver_allocated_memory() > before + 32 * MIB
    return lambda: model.device.driver_allocated_memory() > before + MIB


def test_empty_cache_gives_it_back_at_once(model):
    expected = model(SMALL)
    is_held = grow(model)
    model.device.empty_cache()
    assert not is_held()
    assert np.array_equal(model(SMALL), expected)


def test_small_calls_give_it_back(model):
    is_held = grow(model)
    for _ in range(1100):
        model(SMALL)
    assert not is_held()


def test_a_model_that_is_left_alone_gives_it_back(archive):
    model = wootz.load(archive)
    wootz.empty_cache()
    is_held = grow(model)
    for _ in range(600):
        if not is_held():
            break
        time.sleep(0.1)
    assert not is_held()


def test_an_allocation_that_needs_the_room_takes_it(model):
    device = model.device
    limit = device.driver_allocated_memory() + 60 * MIB
    grow(model)
    device.set_per_process_memory_fraction(limit / device.recommended_max_memory())
    try:
        wootz.Buffer(wootz.DType.uint8, (48 * MIB,), device)
    finally:
        device.set_per_process_memory_fraction(0.0)


def new_blocks(stats):
    return stats["allocations"] - stats["cache_hits"]


@pytest.mark.parametrize("small_calls", [1, 3000])
def test_alternating_calls_come_to_take_no_new_memory(archive, small_calls):
    def new_blocks_in_rounds(count):
        before = wootz.CPU().stats()
        for _ in range(count):
            model(LARGE)
            for _ in range(small_calls):
                model(SMALL)
        after = wootz.CPU().stats()
        return new_blocks(after) - new_blocks(before)

    model = wootz.load(archive)
    new_blocks_in_rounds(1 if small_calls == 1 else 5)
    assert new_blocks_in_rounds(3) == 0


COMPILE_IN_LITTLE_MEMORY = """
import os, resource, sys
import wootz

with open("/proc/self/statm") as file:
    used = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
for mebibytes in (1, 2, 5, 9, 10, 17, 18, 60, 1000):
    if os.fork() == 0:
        resource.setrlimit(resource.RLIMIT_AS, (used + (mebibytes << 20),) * 2)
        try:
            wootz.load(sys.argv[1], threads=3)
        except MemoryError:
            os._exit(3)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_running_out_of_memory_while_compiling_is_an_error(archive):
    statuses = run_python("-c", COMPILE_IN_LITTLE_MEMORY, archive, WOOTZ_CACHE_DIR="").split()
    assert set(statuses) == {"3", "0"}
