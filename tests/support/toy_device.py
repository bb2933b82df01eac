"""A device written in Python, and helpers for the tests of the device runtime."""

import contextlib
import threading

import numpy as np
import pytest

import wootz
from wootz import Buffer


class ToyDevice:
    name = "toy"
    recommended_max_memory = 1 << 28
    # Writes wait while this is clear, and fail while `broken` is set.
    running = threading.Event()
    running.set()
    broken = False

    def allocate(self, size):
        if size > self.recommended_max_memory:
            raise MemoryError
        return bytearray(size)

    def write(self, block, offset, data):
        self.running.wait()
        if self.broken:
            raise OSError("the cable is loose")
        block[offset : offset + len(data)] = data

    def read(self, block, offset, size):
        return block[offset : offset + size]


@contextlib.contextmanager
def held(stream):
    """Keeps the stream's later work from starting, so that no test depends on timing."""
    ToyDevice.running.clear()
    try:
        with wootz.Stream("toy:1") as blocked:
            Buffer.zeros(1, wootz.DType.uint8, "toy:1")
        stream.wait_for(blocked)
        yield
    finally:
        ToyDevice.running.set()


@contextlib.contextmanager
def raises(kind, match):
    """Expects an error that is both the built-in `kind` and a `wootz.Error`."""
    with pytest.raises(kind, match=match) as caught:
        yield
    assert isinstance(caught.value, wootz.Error)


def upload(values, device):
    return Buffer.from_numpy(np.array(values)).to(device)


def values(buffer):
    return buffer.to_numpy().tolist()
