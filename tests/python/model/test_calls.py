"""How arguments reach a model, and how results come back."""

import collections
import dataclasses
import gc
import pickle
import sys
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import wootz
from tests.support.harness import Function, perceptron

Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    weights: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_calls.Batch")


def vector(*values):
    return np.array(values, dtype=np.float32)


def example():
    return torch.zeros(2)


@pytest.fixture(scope="module")
def subtract():
    return wootz.compile(Function(lambda a, b: a - b), (torch.zeros(3, 4), torch.zeros(3, 4)))


def test_results_are_of_the_first_tensors_kind(subtract):
    array, tensor = np.full((3, 4), 5, np.float32), torch.ones(3, 4)
    from_array, from_tensor = subtract(array, tensor), subtract(b=array, a=tensor)
    assert type(from_array) is np.ndarray
    assert type(from_tensor) is torch.Tensor
    assert_array_equal(from_array, 4)
    assert_array_equal(from_tensor, -4)


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.broadcast_to(a[0], a.shape),
        lambda a: a.astype(">f4"),
        unaligned,
        field_of_records,
        lambda a: torch.from_numpy(a).T.contiguous().T,
        lambda a: torch.from_numpy(a)[0].expand(3, 4),
        lambda a: torch.nn.Parameter(torch.from_numpy(a)),
    ],
)
def test_any_layout_is_accepted(subtract, arrange):
    argument = arrange(np.arange(12, dtype=np.float32).reshape(3, 4))
    assert subtract(argument, np.zeros((3, 4), np.float32)).tolist() == argument.tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
def test_dtypes_pass_through(dtype):
    x = np.array([0, 1, 1]).astype(dtype)
    model = wootz.compile(Function(lambda x: x.flip(0)), (torch.from_numpy(x),))
    assert_array_equal(model(x), x[::-1], strict=True)
    assert_array_equal(model(torch.from_numpy(x)).numpy(), x[::-1], strict=True)


def test_bfloat16_passes_through_torch():
    x = torch.tensor([1.5, -3], dtype=torch.bfloat16)
    torch.testing.assert_close(wootz.compile(Function(lambda x: x * 2), (x,))(x), x * 2)


def test_numpy_scalar_is_a_tensor_of_rank_zero():
    model = wootz.compile(Function(lambda x: x + 1), (torch.tensor(0.0),))
    assert_array_equal(model(np.float32(2)), np.array(3, np.float32), strict=True)


def test_result_belongs_to_the_caller():
    model = wootz.compile(Function(lambda x: (x, x + 1)), (example(),))
    x = vector(1, 2)
    same, incremented = model(x)
    x[:] = 7
    model(x)
    del model
    gc.collect()
    incremented += 1
    assert_array_equal(same, [1, 2])
    assert_array_equal(incremented, [3, 4])


def test_call_keeps_no_reference(subtract):
    a = np.zeros((3, 4), np.float32)
    before = sys.getrefcount(a)
    result = weakref.ref(subtract(a, a))
    with pytest.raises(wootz.Error):
        subtract(a, a[0])
    assert sys.getrefcount(a) == before
    assert result() is None


def test_nested_arguments_and_results():
    def forward(pair, *, extras):
        return {"sum": pair[0] + pair[1], "rest": [pair[0] * extras["scale"], (None, 3)]}

    model = wootz.compile(
        Function(forward), ([example(), example()],), {"extras": {"scale": example(), "n": None}}
    )
    result = model((vector(1, 2), vector(3, 4)), extras={"n": None, "scale": vector(5, 6)})
    assert list(result) == ["sum", "rest"]
    assert_array_equal(result["sum"], [4, 6])
    assert type(result["rest"]) is list
    assert_array_equal(result["rest"][0], [5, 12])
    assert result["rest"][1] == (None, 3)


def test_named_tuples():
    model = wootz.compile(
        Function(lambda pair: Pair(pair.low - 1, pair.high + 1)), (Pair(example(), example()),)
    )
    result = pickle.loads(pickle.dumps(model(Pair(vector(1, 2), vector(3, 4)))))
    assert type(result).__name__ == "Pair"
    assert_array_equal(result.low, [0, 1])
    assert_array_equal(result[1], [4, 5])


def test_structured_result_of_an_operator_is_a_named_tuple():
    names_before = dict(torch.utils._pytree.SUPPORTED_SERIALIZED_TYPES)
    model = wootz.compile(Function(lambda x: x.max(0)), (example(),))
    largest, position = result = model(vector(3, 8))
    assert (largest, position) == (result.values, result.indices) == (8, 1)
    assert names_before == torch.utils._pytree.SUPPORTED_SERIALIZED_TYPES


def test_one_example_may_stand_for_two_arguments():
    x = example()
    model = wootz.compile(Function(lambda a, b: a - b), (x, x))
    assert_array_equal(model(vector(5, 6), vector(1, 1)), [4, 5])


def test_library_container_is_a_mapping_with_positions_and_attributes():
    model = wootz.compile(
        Function(lambda batch: Batch(batch.values * batch.weights, batch.weights + 1)),
        (Batch(example(), example()),),
    )
    result = model(Batch(vector(1, 2), vector(3, 4)))
    assert isinstance(result, Mapping)
    assert list(result) == ["values", "weights"]
    assert result["weights"] is result[1] is result[-1] is result.weights
    assert_array_equal(result[0], [3, 8])
    assert not hasattr(result, "missing")
    assert repr(result).startswith("Batch(values=")
    assert_array_equal(model(pickle.loads(pickle.dumps(result)))["values"], [12, 40])


def test_numbers_that_vary():
    model = wootz.compile(
        Function(lambda x, n: (x * n, n + 1)),
        (example(), 3),
        dynamic_shapes=(None, torch.export.Dim.DYNAMIC),
    )
    scaled, successor = model(vector(1, 2), np.int64(5))
    assert_array_equal(scaled, [5, 10])
    assert (type(successor), successor) == (int, 6)
    with pytest.raises(TypeError, match=r"argument n: expected a number \(int64\), got 1.5"):
        model(vector(1, 2), 1.5)


def test_mutated_input_is_written_in_place():
    model = wootz.compile(Function(lambda x: x.mul_(2) + 1), (example(),))
    assert model.inputs[0].mutated
    for storage in (vector(1, 2, 3, 4), torch.tensor([1.0, 2, 3, 4])):
        assert_array_equal(model(storage[::2]), [3, 7])
        assert_array_equal(storage, [2, 2, 6, 4])
    frozen = vector(1, 2)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="argument x: expected a writable tensor"):
        model(frozen)


def test_threads_share_a_model():
    module = perceptron()
    sizes = ({0: torch.export.Dim("batch")},)
    model = wootz.compile(module, (torch.zeros(2, 8),), dynamic_shapes=sizes)
    inputs = [torch.randn(batch, 8) for batch in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(model, inputs), strict=True):
            assert_allclose(result, module(x), atol=1e-5)


def test_call_releases_the_gil():
    x = np.ones((512, 512), np.float32)
    model = wootz.compile(Function(lambda x: x @ x), (torch.from_numpy(x),), threads=1)
    started, other_thread_ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: started.wait() and other_thread_ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, the GIL changes hands only if it is released
    try:
        other.start()
        started.set()
        assert any(model(x) is not None and other_thread_ran.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
