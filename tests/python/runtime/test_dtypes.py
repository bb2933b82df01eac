"""Conversions against ml_dtypes and NumPy."""

import itertools

import numpy as np
import pytest

from tests.support.toy_device import upload, values
from wootz import Buffer, DType

SMALL_FLOATS = [d for d in DType if "float" in d.name and d.size_in_bytes <= 2]
NUMPY_TYPES = [d for d in DType if d.to_numpy().isbuiltin == 1]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(dtype):
    count = 16 if dtype is DType.float4_e2m1fn else 256**dtype.size_in_bytes
    return np.arange(count).astype(f"u{dtype.size_in_bytes}").view(dtype.to_numpy())


def assert_same_values(actual, expected):
    """Equal bits, except that any NaN stands for any other."""
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float64)), is_nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def converted(array, dtype):
    return Buffer.from_numpy(array).astype(dtype).to_numpy()


@pytest.mark.parametrize("source", SMALL_FLOATS)
def test_every_value_converts_to_every_float(source):
    array = every_value(source)
    for target in [DType.float32, DType.float64, *SMALL_FLOATS]:
        expected = array.astype(np.float32).astype(target.to_numpy())
        assert_same_values(converted(array, target), expected)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_rounding_at_every_tie_and_at_random(dtype):
    exact = np.unique(every_value(dtype).astype(np.float64))
    exact = exact[np.isfinite(exact)]
    beyond = 2 * exact[-1] - exact[-2]
    ladder = np.concatenate([[-beyond], exact, [beyond]])
    ties = ((ladder[1:] + ladder[:-1]) / 2).astype(np.float32)
    random = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    specials = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4e38], np.float32)
    inputs = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), random, specials]
    )
    expected = inputs.astype(dtype.to_numpy())
    assert_same_values(converted(inputs, dtype), expected)
    assert_same_values(converted(inputs.astype(np.float64), dtype), expected)


def test_every_pair_of_numpy_dtypes():
    for source, target in itertools.product(NUMPY_TYPES, repeat=2):
        array = np.array([0, 1, 2.75, 100.5, 127]).astype(source.to_numpy())
        if "int" in source.name:
            limits = np.iinfo(array.dtype)
            array = np.append(array, np.array([limits.min, limits.max], array.dtype))
        if "complex" in source.name:
            array += 1j
        np.testing.assert_array_equal(converted(array, target), array.astype(target.to_numpy()))


def test_float4_is_packed_low_nibble_first(device):
    packed = upload([0.5, 1, -6, 0, 3], device).astype(DType.float4_e2m1fn)
    assert values(packed[:4].view(DType.uint8)) == [0x21, 0x0F]
    packed[1::2] = packed[3::-2]
    packed[4] = -1.5
    assert values(packed.astype(DType.float32)) == [0.5, 0, -6, 1, -1.5]
    assert packed[3].item() == 1


@pytest.mark.parametrize("dtype", DType)
def test_every_dtype_on_every_device(dtype, device):
    assert dtype.size_in_bytes == dtype.to_numpy().itemsize
    buffer = Buffer.zeros((2, 3), dtype, device)
    assert not buffer.to_numpy().view(np.uint8).any()
    buffer[:, 1] = 1
    assert buffer[1, 1].item() == 1
    assert values(buffer[:, 1].astype(DType.int32)) == [1, 1]
