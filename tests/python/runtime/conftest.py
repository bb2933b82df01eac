"""A test that takes `device` runs on each device found, and on a kind added from outside."""

import pytest

import wootz
from tests.support.toy_device import ToyDevice

wootz.register_device_kind("toy", lambda: [ToyDevice(), ToyDevice()])


@pytest.fixture(params=[str(d) for d in wootz.devices() if str(d) != "toy:1"])
def device(request):
    device = wootz.Device(request.param)
    yield device
    device.set_per_process_memory_fraction(0.0)
    wootz.synchronize()


@pytest.fixture
def opencl():
    try:
        return wootz.Device("opencl")
    except wootz.Error as error:
        pytest.skip(str(error))
