import copy
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.extra.numpy import basic_indices

import wootz
from tests.support.toy_device import raises, upload, values
from wootz import Buffer, DType

maps = pytest.mark.maps


@maps("Buffer", "Buffer.dtype", "Buffer.shape", "Buffer.rank", "Buffer.num_elements")
@maps("Buffer.element_size", "Buffer.device", "Buffer.is_host", "Buffer.is_contiguous")
def test_properties(device):
    buffer = Buffer(DType.int16, [2, 3], device)
    assert (buffer.dtype, buffer.shape, buffer.strides) == (DType.int16, (2, 3), (3, 1))
    assert (buffer.rank, buffer.num_elements, buffer.element_size, len(buffer)) == (2, 6, 2, 2)
    assert (buffer.device, buffer.is_host, buffer.pinned) == (device, device.is_host, False)
    assert buffer.is_contiguous and buffer[1:].is_contiguous and not buffer[:, 1:].is_contiguous


@maps("Buffer.zeros")
def test_zeros_clears_recycled_memory(device):
    upload(np.full(100, 7), device)
    assert values(Buffer.zeros(100, DType.int64, device)) == [0] * 100
    assert Buffer.zeros((0, 3), DType.int64, device).astype(DType.bool).to_numpy().shape == (0, 3)


@maps("Buffer.__getitem__", "Buffer.__setitem__")
@settings(suppress_health_check=list(HealthCheck), deadline=None, database=None)
@given(key=basic_indices((4, 5, 6), allow_newaxis=True))
def test_indexing_and_assignment_follow_numpy(device, key):
    array = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
    buffer = upload(array, device)
    np.testing.assert_array_equal(buffer[key].to_numpy(), array[key], strict=True)
    buffer[key] = -array[key]
    array[key] = -array[key]
    np.testing.assert_array_equal(buffer.to_numpy(), array)


def test_assignment_converts_and_broadcasts(device):
    buffer = Buffer.zeros((3, 2), DType.float32, device)
    buffer[:2] = [1, 2]
    buffer[2] = 2**70
    buffer[:, 0] = upload([5, 6, 7], device)
    assert values(buffer) == [[5, 2], [6, 2], [7, 2**70]]


@maps("Buffer.item", "Buffer.scalar")
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(True, "bool"), (-5, "int8"), (2**64 - 1, "uint64"), (1.5, "bfloat16"), (1 - 2j, "complex64")],
)
def test_item(device, value, dtype):
    scalar = Buffer(DType[dtype], (), device)
    scalar[()] = value
    assert scalar.item() == value and type(scalar.item()) is type(value)
    assert bool(scalar) is True
    if not isinstance(value, complex):
        assert (int(scalar), float(scalar)) == (int(value), float(value))


@maps("Buffer.view")
def test_view(device):
    array = np.arange(24, dtype=np.int16).reshape(3, 8)
    buffer = upload(array, device)
    assert values(buffer.view(DType.int64)) == array.view(np.int64).tolist()
    assert values(buffer[::2, 2:6].view(DType.int32)) == array[::2, 2:6].view(np.int32).tolist()
    buffer.view(DType.uint8, (48,))[2] = 9
    assert buffer[0, 1].item() == 9


@maps("Buffer.contiguous", "Buffer.copy")
def test_copies_are_independent(device):
    buffer = upload([[1, 2], [3, 4]], device)
    copies = [buffer.contiguous(), buffer.copy(), buffer.copy(wootz.CPU()), buffer.copy(device)]
    copies += [buffer.astype(DType.int64), copy.deepcopy(buffer)]
    column = buffer[:, 1].contiguous()
    buffer[...] = 0
    assert all(values(each) == [[1, 2], [3, 4]] for each in copies)
    assert column.is_contiguous and values(column) == [2, 4]


@maps("Buffer.to")
def test_to(device):
    buffer = upload([1, 2, 3], device)
    assert buffer.to(device) is buffer
    everywhere = buffer[::-1].to(wootz.devices())
    assert [each.device for each in everywhere] == wootz.devices()
    assert all(values(each) == [3, 2, 1] for each in everywhere)
    assert values(buffer.to(wootz.Stream("toy:1"))) == [1, 2, 3]


@maps("Buffer.inplace_copy_from")
def test_inplace_copy_from(device):
    buffer = upload(np.arange(6), device)
    buffer[1:].inplace_copy_from(buffer[:-1])
    buffer.inplace_copy_from(buffer)
    assert values(buffer) == [0, 0, 1, 2, 3, 4]
    buffer[::-1].inplace_copy_from(upload(np.arange(12).reshape(3, 4), "toy:1")[:, ::2])
    assert values(buffer) == [10, 8, 6, 4, 2, 0]


def test_a_huge_copy_at_odd_offsets():
    source = np.random.default_rng(0).integers(0, 256, 2**25 + 77, np.uint8)
    target = np.zeros(len(source) + 8, np.uint8)
    Buffer.from_numpy(target)[5:-3].inplace_copy_from(source)
    assert np.array_equal(target[5:-3], source) and not target[:5].any() and not target[-3:].any()


@maps("Buffer.pinned", "copy_pinned_to_destinations")
def test_pinned_memory_is_the_hosts(device):
    pinned = Buffer.zeros(3, DType.int32, device, pinned=True)
    assert pinned.pinned and pinned.device == device and pinned.copy().pinned
    pinned.to_numpy()[:] = [1, 2, 3]
    destinations = [Buffer(DType.int32, 3, other) for other in wootz.devices()]
    wootz.copy_pinned_to_destinations(pinned, destinations)
    pinned[:] = 0
    assert all(values(each) == [1, 2, 3] for each in destinations)
    assert pinned.to(device).pinned == device.is_host


@maps("batch_inplace_copy")
def test_a_batch_is_one_submission_without_its_idle_pairs(device):
    a, b, c, d = (upload([i, i], device) for i in range(4))
    with wootz.profiler.profile() as trace:
        wootz.batch_inplace_copy([a, b, a, c, c[:0]], [c, d, c, c, d[:0]])
    assert [(r.name, r.bytes) for r in trace.records if r.kind == "copy"] == [("batch", 32)]
    assert (values(a), values(b)) == ([2, 2], [3, 3])
    with raises(ValueError, "2 destinations with 1 sources"):
        wootz.batch_inplace_copy([a, b], [c])


@maps("torch.mps._host_alias_storage")
def test_host_alias_shares_memory_and_keeps_it(device):
    buffer = upload([1, 2, 3], device)
    try:
        alias = buffer[1:].host_alias()
    except NotImplementedError as error:
        assert "cannot address" in str(error) and not device.is_host
        assert not device.name.startswith(("pthread", "cpu-")), "PoCL shares the host's memory"
        return
    alias.to_numpy()[0] = 9
    assert alias.device == wootz.CPU() and values(buffer) == [1, 9, 3]
    del buffer
    upload([0, 0, 0], device)
    assert values(alias) == [9, 3]


@maps("Buffer.__str__", "Buffer.__repr__")
def test_printing(device):
    buffer = upload([1.5, -2], device).astype(DType.bfloat16)
    facts = f"dtype=bfloat16, shape=(2,), device={device})"
    assert str(buffer) == f"Buffer([ 1.5 -2. ], {facts}"
    assert repr(buffer) == f"Buffer([ 1.5, -2. ], {facts}"
    for shape in [(), (0, 2), (2000,), (7, 8, 9, 10), (2, 600)]:
        array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        assert np.array2string(array, prefix="Buffer(") in str(upload(array, device))


def test_printing_fetches_only_what_it_shows():
    huge = Buffer.from_dlpack(np.broadcast_to(np.int8(1), (2**20, 2**20)), copy=False)
    assert str(huge).startswith("Buffer([[1 1 1 ... 1 1 1]")


def test_pickle(device):
    buffer = upload([1, 2, 3, 4], device).astype(DType.float4_e2m1fn)[1:]
    restored = pickle.loads(pickle.dumps(buffer))
    assert (restored.device, restored.dtype) == (device, buffer.dtype)
    assert values(restored.astype(DType.int8)) == [2, 3, 4]
    assert pickle.loads(pickle.dumps(device)) == device


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("Buffer(DType.int8, (2, -1), d)", ValueError, r"\[2, -1\] has a negative size"),
        ("Buffer(DType.int8, (2**40, 2**40), d)", ValueError, "overflows"),
        ("Buffer(DType.int8, (0, 2**62, 2**62), d)", ValueError, "overflows"),
        ("Buffer(DType.int8, 2**64, d)", ValueError, "overflows"),
        ("Buffer(DType.int8, (1,) * 65, d)", ValueError, "65 axes"),
        ("Buffer(DType.int8, 2**55, d)", MemoryError, "36028797018963968 bytes"),
        ("Buffer(DType.int8, (1.5,), d)", TypeError, "integers, got float"),
        ("Buffer((2,), DType.int8)", TypeError, "must be a wootz.DType"),
        ("Buffer(None, (2,))", TypeError, "must be a wootz.DType"),
        ("Buffer(DType.int8, 2, 'cpu:1')", ValueError, "cpu:1 does not exist"),
        ("b.view(DType.int32, (7,))", ValueError, r"\(24 bytes\) as int32 of shape \[7\]"),
        ("b.view(DType.int64)", ValueError, "last axis"),
        ("b[0, 0].view(DType.int8)", ValueError, "no axis"),
        ("b[:, :2].view(DType.int32, (4,))", ValueError, "contiguous"),
        ("b[0, 3]", IndexError, "index 3 is out of range for axis 1 of size 3"),
        ("b[2**80]", IndexError, "out of range"),
        ("b[0, 0, 0]", IndexError, "too many"),
        ("b[..., ...]", IndexError, "only one"),
        ("b[::0]", ValueError, "zero"),
        ("b[[0, 1]]", TypeError, "an index must be"),
        ("b[True]", TypeError, "an index must be"),
        ("bool(b)", ValueError, "one element"),
        ("b.item()", ValueError, "one element"),
        ("b[0] = 2**31", ValueError, "does not fit in int32"),
        ("b[0] = [1, 2]", ValueError, "does not broadcast"),
        ("b[0] = 'text'", TypeError, "got str"),
        ("b.inplace_copy_from(b[0])", ValueError, "cannot copy 3 elements"),
        ("b.inplace_copy_from(b.view(DType.float32))", ValueError, "dtypes differ"),
    ],
)
def test_bad_input(device, code, kind, message):
    names = {"Buffer": Buffer, "DType": DType, "d": device}
    with raises(kind, message):
        exec(code, names | {"b": Buffer.zeros((2, 3), DType.int32, device)})
