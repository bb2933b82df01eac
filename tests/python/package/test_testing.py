"""`wootz.testing`."""

import math

import numpy as np
import pytest
import torch

import wootz
from tests.support.harness import run_python
from wootz import Buffer, DType
from wootz.testing import FileCheck, assert_close, make_tensor


def passes(check, *args, **kwargs) -> bool:
    try:
        check(*args, **kwargs)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
)
def test_assert_close_decides_as_pytorch_does(dtype):
    values = [0, 1, 1e4, math.inf, -math.inf, math.nan]
    pairs = [(x, y) for x in values for y in values]
    pairs += [(x * (1 + 3.0**-n) + 3.0**-n, x) for x in (0, 1, 1e4) for n in range(1, 18)]
    for pair in pairs:
        actual, expected = (torch.tensor([x], dtype=dtype) for x in pair)
        for equal_nan in (False, True):
            verdict = passes(torch.testing.assert_close, actual, expected, equal_nan=equal_nan)
            for ours in (actual, Buffer.from_dlpack(actual)):
                assert passes(assert_close, ours, expected, equal_nan=equal_nan) == verdict, pair


def test_assert_close_reports_the_count_and_the_worst_elements():
    expected = np.array([[1, 100], [0.5, 4]], np.float32)
    actual = Buffer.from_numpy(np.array([[1, 103], [1, 4]], np.float32))
    with pytest.raises(AssertionError) as error:
        assert_close({"y": [0, actual]}, {"y": [0, expected]})
    assert str(error.value).splitlines() == [
        "in ['y'][1]: 2 of 4 elements (50.0%) are not close",
        "  greatest absolute difference: 3 at index (0, 1) (up to 1e-05 allowed): "
        "got 103.0, expected 100.0",
        "  greatest relative difference: 1 at index (1, 0) (up to 1.3e-06 allowed): "
        "got 1.0, expected 0.5",
    ]


def test_assert_close_is_exact_for_wide_integers():
    big = np.array([2**63 - 1])
    assert not passes(assert_close, big, big - 1)
    assert not passes(assert_close, big, -big, rtol=0, atol=5)
    assert passes(assert_close, big, big - 1, rtol=0, atol=1)


@pytest.mark.parametrize(
    ("other", "relaxed", "message"),
    [
        (np.ones((3, 2)), {"check_stride": False}, r"strides differ: got \(1, 3\)"),
        (np.ones((2, 3), np.float32).T, {"check_dtype": False}, "dtypes differ: got float64"),
        (np.ones((1, 2)), None, r"shapes differ: got \(3, 2\), expected \(1, 2\)"),
        (None, None, "got ndarray, expected NoneType"),
    ],
)
def test_assert_close_checks_attributes(other, relaxed, message):
    x = np.ones((2, 3)).T
    with pytest.raises(AssertionError, match=message):
        assert_close(x, other, check_stride=True)
    assert relaxed is None or passes(assert_close, x, other, **relaxed)


def test_assert_close_checks_containers_and_its_arguments():
    with pytest.raises(AssertionError, match=r"^THE LENGTHS DIFFER"):
        assert_close([1], [1, 2], msg=str.upper)
    with pytest.raises(AssertionError, match=r"^custom$"):
        assert_close({"a": 1}, {"b": 1}, msg="custom")
    with pytest.raises(ValueError, match="both rtol and atol"):
        assert_close(1, 1, rtol=0.1)
    with pytest.raises(TypeError, match=r"this str in \[0\]"):
        assert_close(["a"], ["a"])


@pytest.mark.parametrize("name", [x for x in DType.__members__ if x != "float8_e8m0fnu"])
def test_make_tensor_stays_within_its_bounds(name):
    buffer = make_tensor(20, 50, dtype=DType[name], low=-1.3, high=3, exclude_zero=True)
    assert (buffer.dtype, buffer.shape) == (DType[name], (20, 50))
    values = buffer.astype(DType.complex128).to_numpy().real
    assert -1.3 <= values.min() <= 1 <= values.max() < 3
    assert np.all(values != 0)


def test_make_tensor_gives_the_kind_of_its_dtype():
    def make(dtype):
        wootz.manual_seed(5)
        return make_tensor((3, 4), dtype=dtype, noncontiguous=True)

    buffer, array, tensor = map(make, (DType.float16, np.float16, torch.float16))
    assert (type(buffer), type(array), type(tensor)) == (Buffer, np.ndarray, torch.Tensor)
    assert buffer.strides == (8, 2)
    assert_close([buffer, buffer], [array, tensor], rtol=0, atol=0, check_stride=True)
    assert not passes(assert_close, make_tensor(3, 4, dtype="float16"), array)
    assert make_tensor((), dtype=np.complex64).shape == make_tensor(dtype=torch.int8).shape == ()
    assert set(make_tensor(1000, dtype=np.int32).tolist()) == set(range(-9, 10))
    assert np.isfinite(make_tensor(99, dtype=np.float64, low=-math.inf, high=math.inf)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dtype": np.float32, "low": 2, "high": 2}, "no float32 lies between"),
        ({"dtype": np.float16, "low": 1e6, "high": 1e7}, "no float16 lies between"),
        ({"dtype": np.uint8, "low": -5, "high": -1}, "no uint8 lies between"),
        ({"dtype": DType.bfloat16, "low": 1.001, "high": 1.002}, "no bfloat16 lies between"),
        ({"dtype": np.float32, "low": math.nan}, "must not be NaN"),
        ({"dtype": str}, "does not support the dtype"),
    ],
)
def test_make_tensor_refuses(arguments, message):
    with pytest.raises(wootz.Error, match=message):
        make_tensor(3, **arguments)


TEXT = "%0 = input\n%1 = exp %0\n%2 = exp %1\n%3 = add %1 %2\n"


@pytest.mark.parametrize(
    ("checks", "failure"),
    [
        (FileCheck().check("exp").check_same("%0").check_next("exp").check_not("input"), None),
        (FileCheck().check_dag("add").check_dag("input").check_regex(r"%\d %\d"), None),
        (FileCheck().check_count("exp", 2, exactly=True).check("add"), None),
        (FileCheck().check_not("add").check("%2").check("add"), None),
        (FileCheck().check("add").check("exp"), r"check\('exp'\): not found from here, on line 4"),
        (FileCheck().check("input").check_same("exp"), "not found"),
        (FileCheck().check("input").check_next("add"), "not found from here, on line 2"),
        (FileCheck().check("input").check_not("exp").check("add"), r"found, on line 2\n +2 \| %1"),
        (FileCheck().check_count("exp", 3), "found 2 of 3"),
        (FileCheck().check_count("exp", 1, exactly=True), "found more than 1 times, on line 3"),
        (FileCheck().check_count("add", 0, exactly=True), "found more than 0 times"),
    ],
)
def test_file_check(checks, failure):
    if failure is None:
        checks.run(TEXT)
    else:
        with pytest.raises(AssertionError, match=failure):
            checks.run(TEXT)


def test_needs_no_torch():
    program = "import sys, wootz; wootz.testing.assert_close(1, 1); print('torch' in sys.modules)"
    assert run_python("-c", program) == "False\n"
