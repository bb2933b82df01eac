import struct
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import wootz
from tests.support.harness import run_python
from tests.support.toy_device import raises, values
from wootz import Buffer, DType

maps = pytest.mark.maps
MATRIX = np.arange(12).reshape(3, 4)
ARRAYS = {
    "plain": MATRIX.astype(np.float32),
    "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
    "big-endian": (MATRIX + 1j).astype(">c8"),
    "both": np.asfortranarray(MATRIX.astype(">u2")),
    "größe/bool": MATRIX > 5,
    "scalar": np.array(1.5, np.float16),
    "empty": np.zeros((0, 2), np.int8),
}


def assert_loaded(loaded, expected):
    assert loaded.keys() == expected.keys()
    for name, array in expected.items():
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.asarray(loaded[name]), native, strict=True)


@maps("Buffer.mmap")
@pytest.mark.parametrize(
    ("mode", "in_buffer", "in_file"),
    [("c", [9, 2], [0, 1, 2, 3]), ("readwrite", [9, 2], [0, 9, 2, 3]), ("w+", [9, 0], [0, 9, 0])],
)
def test_mmap_modes(tmp_path, mode, in_buffer, in_file):
    path = tmp_path / "data"
    np.arange(4, dtype=np.int16).tofile(path)
    buffer = Buffer.mmap(path, DType.int16, 2, mode=mode, offset=2)
    buffer[0] = 9
    assert values(buffer) == in_buffer and np.fromfile(path, np.int16).tolist() == in_file


def test_a_read_only_mapping_never_changes_the_file(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(b"\1\2\3")
    buffer = Buffer.mmap(path, DType.uint8, None, mode="r")
    with raises(ValueError, "read-only"):
        buffer[0] = 9
    torch.from_dlpack(buffer).zero_()  # PyTorch ignores the flag
    assert path.read_bytes() == b"\1\2\3"


def test_mmap_refuses(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(bytes(6))
    with raises(ValueError, "has 6 bytes, but int32 of shape .2. at offset 0 needs 8"):
        Buffer.mmap(path, DType.int32, 2)
    with raises(ValueError, "offset -1"):
        Buffer.mmap(path, DType.int8, 1, offset=-1)
    with raises(ValueError, "unknown mode"):
        Buffer.mmap(path, DType.int8, 1, mode="x")
    with raises(FileNotFoundError, "absent"):
        Buffer.mmap(tmp_path / "absent", DType.int8, 1)
    with raises(IsADirectoryError, "directory"):
        Buffer.mmap(tmp_path, DType.int8, 1)


def test_offsets_past_four_gigabytes(tmp_path):
    Buffer.mmap(tmp_path / "sparse", DType.uint8, 2, mode="w+", offset=2**32)[-1] = 7
    assert Buffer.mmap(tmp_path / "sparse", DType.uint8, 1, offset=2**32 + 1).item() == 7


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_npz(tmp_path, save):
    save(tmp_path / "t.npz", **ARRAYS)
    assert_loaded(wootz.load_tensors(tmp_path / "t.npz"), ARRAYS)


@pytest.mark.parametrize("mmap", [False, True])
def test_damaged_npz_is_refused(tmp_path, mmap):
    path = tmp_path / "t.npz"
    np.savez(path, x=np.frombuffer(b"intact", np.uint8))
    path.write_bytes(path.read_bytes().replace(b"intact", b"broken"))
    with raises(ValueError, "t.npz .* the entry 'x.npy' does not match its checksum"):
        wootz.load_tensors(path, mmap=mmap)


@pytest.mark.parametrize(
    "other",
    [np.array(["cat"]), np.array([{}]), np.zeros(1, "i4,f4"), np.zeros(1, "datetime64[ns]")],
)
def test_arrays_of_an_npz_that_are_no_numbers_are_left_out(tmp_path, other):
    np.savez(tmp_path / "t.npz", other=other, x=MATRIX)
    with pytest.warns(UserWarning, match="other.npy' holds .*, so it is left out"):
        assert_loaded(wootz.load_tensors(tmp_path / "t.npz"), {"x": MATRIX})
    np.savez(tmp_path / "t.npz", other=other)
    with raises(TypeError, "other.npy' holds"):
        wootz.load_tensors(tmp_path / "t.npz")


def test_npz_zipped_on_a_mac(tmp_path):
    np.save(tmp_path / "x.npy", MATRIX)
    with zipfile.ZipFile(tmp_path / "t.npz", "w") as archive:
        for name in ("__MACOSX/", "__MACOSX/._X.NPY", ".DS_Store"):
            archive.writestr(name, "")
        archive.write(tmp_path / "x.npy", "X.NPY")
    assert_loaded(wootz.load_tensors(tmp_path / "t.npz"), {"X": MATRIX})


@pytest.mark.parametrize("name", ["x.NPY", "t.NPZ", "t.SafeTensors"])
def test_suffix_may_have_any_case(tmp_path, name):
    wootz.save_tensors(tmp_path / name, {"x": MATRIX})
    assert_loaded(wootz.load_tensors(tmp_path / name), {"x": MATRIX})


def test_file_larger_than_memory_must_be_mapped(tmp_path):
    size = 2 * wootz.CPU().recommended_max_memory()
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (size,))
    with raises(MemoryError, "x.npy.* the option mmap"):
        wootz.load_tensors(tmp_path / "x.npy")
    assert wootz.load_tensors(tmp_path / "x.npy", mmap=True)["x"][-1].item() == 0


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_npy(tmp_path, version):
    for array in ARRAYS.values():
        with (tmp_path / "x.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_loaded(wootz.load_tensors(tmp_path / "x.npy"), {"x": array})


def test_numpy_reads_what_is_saved(tmp_path, device):
    tensors = {name: Buffer.from_dlpack(array).to(device) for name, array in ARRAYS.items()}
    for chosen, expected in [(tensors, ARRAYS), ({}, {})]:
        wootz.save_tensors(tmp_path / "t.npz", chosen)
        with np.load(tmp_path / "t.npz") as loaded, zipfile.ZipFile(tmp_path / "t.npz") as archive:
            assert_loaded(loaded, expected)
            assert archive.testzip() is None
        assert_loaded(wootz.load_tensors(tmp_path / "t.npz"), expected)
    wootz.save_tensors(tmp_path / "x.npy", {"x": tensors["plain"][::-1, 1]})
    assert np.load(tmp_path / "x.npy").tolist() == [9, 5, 1]


def test_safetensors_both_ways(tmp_path):
    names = [d.name for d in DType if hasattr(torch, d.name) and d is not DType.complex128]
    tensors = {name: torch.tensor([[1, 2, 4]]).to(getattr(torch, name)) for name in names}
    tensors["float4"] = torch.tensor([33, 15], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors", metadata={"format": "pt"})
    loaded = wootz.load_tensors(tmp_path / "a.safetensors")
    assert [loaded[name].dtype.name for name in names] == names
    wootz.save_tensors(tmp_path / "b.safetensors", loaded)
    returned = safetensors.torch.load_file(tmp_path / "b.safetensors")
    for name, tensor in tensors.items():
        assert returned[name].dtype == tensor.dtype
        assert torch.equal(returned[name].view(torch.uint8), tensor.view(torch.uint8))


def test_a_mapped_file_can_be_saved_over(tmp_path):
    path = tmp_path / "large.safetensors"
    wootz.save_tensors(path, {"x": np.ones(20 << 20, np.uint8)})
    before = wootz.CPU().current_allocated_memory()
    mapped = wootz.load_tensors(path, mmap=True)["x"]
    assert wootz.CPU().current_allocated_memory() == before
    mapped[0] = 5
    wootz.save_tensors(path, {"x": mapped[:2]})
    assert values(wootz.load_tensors(path)["x"]) == [5, 1] and mapped[-1].item() == 1


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "t.npz"
    path.write_bytes(b"old")
    with raises(TypeError, "cannot save 'b'.*bfloat16"):
        wootz.save_tensors(path, {"a": MATRIX, "b": Buffer(DType.bfloat16, 2)})
    with raises(ValueError, "must end in"):
        wootz.save_tensors(tmp_path / "t.bin", {})
    script = f"""
import numpy as np, resource, wootz
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    wootz.save_tensors({str(path)!r}, {{"a": np.ones(9999)}})
except OSError as error:
    print(error)
"""
    assert "File too large" in run_python("-B", "-c", script)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def max_file(code, shape, data, major=0, extra_metadata=0):
    size = 14 + 3 + 4 * len(shape)
    header = b"\x93\xf0\x9f\x94\xa5++\x93" + struct.pack("<IIQ", major, 7, size + extra_metadata)
    entry = struct.pack(f"<I3sBB{len(shape)}IQ", 3, b"key", code, len(shape), *shape, 24 + size)
    return header + entry + data


@maps("load_max_buffer")
@pytest.mark.parametrize(
    ("code", "dtype", "data", "expected"),
    [
        (81, DType.float32, struct.pack("<3f", 1, 2, 3), [1, 2, 3]),
        (141, DType.int64, struct.pack("<3q", -1, 2, 3), [-1, 2, 3]),
        (80, DType.bfloat16, b"\x80\x3f\x00\x40\x40\x40", [1, 2, 3]),
        (64, DType.float4_e2m1fn, b"\x21\x0f", [0.5, 1, -6]),
    ],
)
def test_load_max_buffer(tmp_path, code, dtype, data, expected):
    (tmp_path / "t.max").write_bytes(max_file(code, (1, 3), data))
    buffer = wootz.load_max_buffer(tmp_path / "t.max")
    assert buffer.dtype == dtype and values(buffer.astype(DType.float32)) == [expected]
    assert list(wootz.load_tensors(tmp_path / "t.max")) == ["key"]


def safetensors_file(header):
    return struct.pack("<Q", len(header)) + header + bytes(8)


def npy_file(literal):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(literal)) + literal + bytes(8)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is not a .npy, .npz"),
        (max_file(81, (2,), bytes(7)), "truncated: float32 of shape .2. needs 8 bytes"),
        (max_file(81, (2,), bytes(16)), "16 bytes of data"),
        (max_file(81, (2,), bytes(8))[:30], "truncated: its header"),
        (max_file(81, (2**32 - 1,) * 3, b""), "overflows"),
        (max_file(3, (), b"\0"), "unknown dtype code 3"),
        (max_file(1, (), b"\0", major=1), "version 1.7"),
        (max_file(1, (), b"\0", extra_metadata=20), "several tensors"),
        (safetensors_file(b"{" + b"[" * 100_000), "nests more than 16"),
        (safetensors_file(b"{["), "not valid JSON"),
        (safetensors_file(b'{"a":{"dtype":"U8","shape":[-1],"data_offsets":[0,8]}}'), "shape"),
        (safetensors_file(b'{"a":{"dtype":"U8","shape":[4],"data_offsets":[0,8]}}'), "takes 4"),
        (safetensors_file(b'{"a":{"dtype":"U8","shape":[9],"data_offsets":[0,9]}}'), "truncated"),
        (npy_file(b"{'descr': '<f8', 'fortran_order': False, 'shape': (-1,)}"), "negative"),
        (npy_file(b"{'descr': '<f8', 'fortran_order': False, 'shape': (2,)}"), "truncated"),
        (npy_file(b"{'descr': '<f8', 'shape': (1,)}"), "lacks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files(tmp_path, contents, message):
    (tmp_path / "bad").write_bytes(contents)
    with raises(ValueError, f"bad'.*{message}"):
        wootz.load_tensors(tmp_path / "bad")


def test_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([None]))
    with raises(TypeError, "dtype '.O'"):
        wootz.load_tensors(tmp_path / "x.npy")
