"""Sharing memory with NumPy, PyTorch and Python's own buffers."""

import array as stdlib_array
import ctypes
import hashlib
import weakref

import numpy as np
import pytest
import torch

import wootz
from tests.support.harness import Function, run_python
from tests.support.toy_device import held, raises, upload, values
from wootz import Buffer, DType

maps = pytest.mark.maps


class LegacyProducer:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


def versioned_header(capsule):
    """The words of a versioned tensor: the version, context, deleter and flags."""
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (ctypes.c_uint64 * 4).from_address(get_pointer(capsule, b"dltensor_versioned"))


def read_only(array):
    array.flags.writeable = False
    return array


@maps("Buffer.from_numpy")
def test_from_numpy_shares_what_it_can():
    array = np.zeros(4, np.int32)
    Buffer.from_numpy(array)[1] = 5
    for copied in [array[::2], read_only(array[:]), array.astype(">i4")]:
        buffer = Buffer.from_numpy(copied)
        assert buffer.is_contiguous and values(buffer) == copied.tolist()
        buffer[0] = 9
    assert array.tolist() == [0, 5, 0, 0]
    assert Buffer.from_numpy(np.array(3.0)).shape == ()
    with raises(TypeError, "dtype object"):
        Buffer.from_numpy(np.array([None]))


@maps("Buffer.to_numpy")
def test_to_numpy_is_writable_and_a_view_on_the_host(device):
    buffer = upload([1, 2, 3], device)
    buffer[::-2].to_numpy()[0] = 9
    assert values(buffer) == [1, 2, 9 if device.is_host else 3]
    assert np.asarray(buffer).tolist() == values(buffer)
    assert np.array(buffer.astype(DType.bfloat16), dtype=np.int8).tolist() == values(buffer)


@maps("Buffer.from_dlpack")
@pytest.mark.parametrize(
    "wrap", [lambda a: a, torch.from_numpy, LegacyProducer, lambda a: a.__dlpack__(), memoryview]
)
def test_from_dlpack_shares_strided_memory(wrap):
    array = np.zeros((2, 4), np.float32)
    Buffer.from_dlpack(wrap(array.T[1:]))[0, 1] = 5
    Buffer.from_dlpack(wrap(array), copy=True)[...] = 9
    assert array.tolist() == [[0, 0, 0, 0], [0, 5, 0, 0]]


@maps("Buffer.__dlpack__")
@pytest.mark.parametrize("dtype", [d for d in DType if hasattr(torch, d.name)])
def test_every_dtype_goes_to_torch_and_back(dtype):
    buffer = upload([1, 2, 4, 1], "cpu").astype(dtype)[::2]
    for tensor in [torch.from_dlpack(buffer), torch.from_dlpack(buffer.__dlpack__())]:
        assert tensor.dtype == getattr(torch, dtype.name) and tensor.stride() == (2,)
        assert tensor.data_ptr() == buffer.to_numpy().ctypes.data
        assert Buffer.from_dlpack(tensor).dtype == dtype
        assert tensor.to(torch.complex128).tolist() == values(buffer.astype(DType.complex128))


def test_float4_goes_to_torch_in_pairs():
    buffer = upload([[0.5, 1, -6, 0]], "cpu").astype(DType.float4_e2m1fn)
    tensor = torch.from_dlpack(buffer)
    assert tensor.dtype == torch.float4_e2m1fn_x2 and tensor.view(torch.uint8).tolist() == [
        [33, 15]
    ]
    assert values(Buffer.from_dlpack(tensor).astype(DType.float32)) == [[0.5, 1, -6, 0]]


def test_memory_outlives_either_owner_and_is_then_released():
    array = np.arange(1000)
    alive = weakref.ref(array)
    tensor = torch.from_dlpack(Buffer.from_dlpack(array)[10:])
    unconsumed = Buffer.from_dlpack(array).__dlpack__()
    del array
    assert tensor[0] == 10
    del tensor
    assert alive() is not None
    del unconsumed
    assert alive() is None

    before = wootz.CPU().current_allocated_memory()
    view = memoryview(np.from_dlpack(Buffer.zeros(64, DType.uint8)))
    assert wootz.CPU().current_allocated_memory() == before + 64
    del view
    assert wootz.CPU().current_allocated_memory() == before


def test_read_only_memory_stays_so():
    array = read_only(np.arange(3))
    Buffer.from_dlpack(array)[0] = 9
    shared = Buffer.from_dlpack(array, copy=False)
    shared.to_numpy()[0] = 9
    assert shared.is_read_only and values(shared) == [0, 1, 2]
    assert not np.from_dlpack(shared).flags.writeable and memoryview(shared).readonly
    with raises(ValueError, "read-only"):
        shared[1:][0] = 9
    with raises(BufferError, "read-only"):
        shared.__dlpack__()


def test_export_copies_only_when_it_must_and_may():
    buffer = upload([1, 2, 3], "cpu")
    assert torch.from_dlpack(buffer[::-1]).tolist() == [3, 2, 1]
    for wants_copy, flags in [(None, 0), (True, 2)]:
        capsule = buffer.__dlpack__(max_version=(1, 0), copy=wants_copy)
        assert versioned_header(capsule)[3] == flags
    with raises(BufferError, "negative strides"):
        buffer[::-1].__dlpack__(copy=False)
    with raises(BufferError, r"device \(2, 0\)"):
        buffer.__dlpack__(dl_device=(2, 0))
    with raises(ValueError, "stream must be"):
        buffer.__dlpack__(stream=7)


@maps("Buffer.__dlpack_device__")
def test_device_memory_is_exchanged_in_place_or_copied_to_the_cpu(device):
    buffer = upload([1, 2, 3], device)
    assert buffer.__dlpack_device__() == (
        {"cpu": 1, "cuda": 2, "opencl": 4, "toy": 12}[device.kind],
        device.index,
    )
    Buffer.from_dlpack(buffer[1:].__dlpack__(max_version=(1, 0)))[0] = 9
    assert np.from_dlpack(buffer, device="cpu").tolist() == [1, 9, 3]


def test_export_orders_the_consumer_after_queued_work():
    buffer = upload([0], "cpu")
    producer, consumer = wootz.Stream(), wootz.Stream()
    with held(producer):
        with producer:
            buffer[0] = 1
        unordered = torch.from_dlpack(buffer.__dlpack__(stream=-1))
        buffer.__dlpack__(stream=consumer)
        assert unordered.item() == 0 and not consumer.record_event().query()
    assert np.from_dlpack(buffer).item() == 1


def test_what_cannot_be_imported_is_refused():
    capsule = np.zeros(1).__dlpack__(max_version=(1, 0))
    versioned_header(capsule)[0] = 2
    with raises(BufferError, "DLPack version 2"):
        Buffer.from_dlpack(capsule)
    with raises(ValueError, "consumed"):
        Buffer.from_dlpack(capsule)
    with raises(BufferError, "detach"):
        Buffer.from_dlpack(torch.ones(1, requires_grad=True))
    for tensor in [torch.ones(2).to_sparse(), torch.ones(2, device="meta"), [1.0], None]:
        with raises(TypeError, "not supported|must be a Buffer"):
            Buffer.from_dlpack(tensor)


def test_lazy_negation_and_conjugation_are_resolved():
    conjugate = torch.tensor([1 + 2j]).conj()
    assert Buffer.from_dlpack(conjugate).item() == 1 - 2j
    assert Buffer.from_dlpack(conjugate.imag).item() == -2


def test_buffer_protocol():
    buffer = upload(np.arange(6, dtype=np.int16).reshape(2, 3), "cpu")
    view = memoryview(buffer[:, ::-2])
    view[0, 0] = 9
    assert (view.format, view.strides, view.tolist()) == ("h", (6, -4), [[9, 0], [5, 3]])
    assert hashlib.sha256(buffer).digest() == hashlib.sha256(buffer.to_numpy()).digest()
    assert values(Buffer.from_dlpack(stdlib_array.array("q", [4, 5]))) == [4, 5]
    with raises(BufferError, "not contiguous"):
        hashlib.sha256(buffer[:, 1])
    with raises(BufferError, "no bfloat16"):
        memoryview(buffer.view(DType.bfloat16))
    with raises(BufferError, "is on toy:0"):
        memoryview(buffer.to("toy"))


def test_models_take_and_return_buffers():
    with wootz.Stream() as stream:
        model = wootz.compile(Function(lambda x: (x + 1, x.bfloat16())), (torch.zeros(2),))
        with held(stream):
            queued = upload([5, 0, 7], "cpu").astype(DType.float32)[::2]
        total, _ = model(queued)
    assert isinstance(total, Buffer) and values(total) == [6, 8]
    total, narrow = model(np.ones(2, np.float32))
    assert isinstance(total, np.ndarray) and narrow.dtype == DType.bfloat16
    with raises(ValueError, "is on toy:0"):
        model(queued.to("toy"))


def test_exit_with_shared_memory_and_queued_work_is_clean():
    script = """
import numpy as np, wootz
kept = np.from_dlpack(wootz.Buffer.from_numpy(np.ones(4)))
for device in wootz.devices():
    with wootz.Stream(device):
        for _ in range(20):
            last = wootz.Buffer.from_numpy(np.ones(1 << 18)).copy(device)
print("done")
"""
    assert run_python("-c", script) == "done\n"
