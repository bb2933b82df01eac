"""`freeze=True` sees every write to a weight, and reads the weights only when it must."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import wootz
from tests.support.backend_oracle import assert_same_call, compiled, record_compilations
from tests.support.random_weight_changes import PLACES, VIEWS, WRITES


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def compilations(monkeypatch: pytest.MonkeyPatch) -> list:
    return record_compilations(monkeypatch)


@pytest.fixture
def hashed(monkeypatch: pytest.MonkeyPatch) -> list[int]:
    """The size of each piece of memory that is hashed."""
    sizes = []
    original = wootz._core.hash_memory

    def record(address: int, size: int) -> int:
        sizes.append(size)
        return original(address, size)

    monkeypatch.setattr(wootz._core, "hash_memory", record)
    return sizes


def frozen(model: Callable, *arguments: torch.Tensor) -> Callable[[], None]:
    """Gives a check of the frozen model against eager, which has run until calls are quick."""
    fast = compiled(model, freeze=True)
    arguments = arguments or (torch.randn(4, 5),)

    @torch.no_grad()
    def check() -> None:
        assert_same_call(model, fast, *arguments)

    for _ in range(3):
        check()
    return check


@pytest.mark.parametrize("write", WRITES, ids=lambda x: x.__name__)
def test_sees_a_write(write: Callable) -> None:
    layer = nn.Linear(5, 3)
    check = frozen(layer)
    before = layer.weight.clone().detach()
    write(layer, "weight")
    assert not torch.equal(layer.weight, before)
    check()


@pytest.mark.parametrize("is_early", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("view", VIEWS, ids=lambda x: x.__name__)
def test_sees_writes_through_a_view_made_before_or_after(view: Callable, is_early: bool) -> None:
    layer = nn.Linear(5, 3)
    alias = view(layer.weight) if is_early else None
    check = frozen(layer)
    alias = view(layer.weight) if alias is None else alias
    for value in (7, 8):
        check()
        check()
        alias[1, 2] = value
        assert layer.weight[1, 2] == value
        check()


@pytest.mark.parametrize("place", PLACES, ids=lambda x: x.__name__)
def test_sees_writes_to_memory_of_any_origin(place: Callable, tmp_path: Path) -> None:
    layer = nn.Linear(5, 3)
    layer.weight.data, owner = place(layer.weight.detach(), tmp_path / "weight")
    check = frozen(layer)
    owner[1, 2] = 7
    assert layer.weight[1, 2] == 7
    check()
    check()
    layer.weight.data[0] = 3
    check()


def test_sees_a_write_by_another_process() -> None:
    layer = nn.Linear(5, 3).share_memory()
    check = frozen(layer)
    child = torch.multiprocessing.get_context("fork").Process(target=layer.weight.data.zero_)
    child.start()
    child.join()
    assert not layer.weight.any()
    check()


def test_sees_a_write_to_a_kept_address_once_the_version_says_so() -> None:
    layer = nn.Linear(5, 3)
    memory = (ctypes.c_float * 15).from_address(layer.weight.data_ptr())
    check = frozen(layer)
    memory[3] = 7
    torch.autograd.graph.increment_version(layer.weight)
    check()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_sees_batch_norm_update_its_statistics(mode: Callable, is_compiled: bool) -> None:
    with mode():
        norm = nn.BatchNorm1d(5).eval()
        check = frozen(norm)
        (compiled(norm, freeze=True) if is_compiled else norm).train()(torch.randn(4, 5) + 3)
        norm.eval()
        check()


def test_sees_a_state_dict_loaded_into_a_subclass() -> None:
    def make() -> nn.Module:
        layer = nn.Linear(5, 3, bias=False)
        layer.weight = nn.Parameter(TwoTensor(torch.randn(3, 5), torch.randn(3, 5)))
        return layer

    layer, x = make(), torch.randn(4, 5)
    fast = compiled(layer, freeze=True)
    with torch.no_grad():
        for reloads in (False, False, True):
            if reloads:
                layer.load_state_dict(make().state_dict())
            actual, expected = fast(x), layer(x)
            torch.testing.assert_close([actual.a, actual.b], [expected.a, expected.b])


@torch.no_grad()
def test_sees_writes_to_an_input_with_a_static_address(compilations: list) -> None:
    layer, x = nn.Linear(5, 3), torch.randn(4, 5)
    torch._dynamo.mark_static_address(x)
    fast = compiled(layer, freeze=True)
    for _ in range(10):
        x.data.normal_()
        torch.testing.assert_close(fast(x), layer(x))
    assert len(compilations) == 4


def test_one_model_does_not_hide_a_write_from_another(hashed: list) -> None:
    layer = nn.Linear(5, 3)
    checks = frozen(layer), frozen(lambda x: layer(x).relu())
    layer.weight.data.mul_(2)
    for check in checks:
        for _ in range(3):
            check()
    for _ in range(2):
        hashed.clear()
        for check in checks:
            check()
    assert not hashed


@pytest.mark.parametrize("holder", ["none", "state dict", "loss", "flat", "file", "safetensors"])
def test_weights_that_stay_the_same_are_not_read(holder: str, hashed: list, tmp_path: Path) -> None:
    layer = nn.Linear(5, 3)
    if holder == "state dict":
        held = layer.state_dict()
    elif holder == "loss":
        held = layer(torch.ones(5)).sum()
        held.backward()
    elif holder == "flat":
        nn.utils.vector_to_parameters(torch.randn(18), layer.parameters())
    elif holder == "file":
        torch.save(layer.state_dict(), tmp_path / "weights")
        layer.load_state_dict(held := torch.load(tmp_path / "weights", mmap=True), assign=True)
    elif holder == "safetensors":
        files = pytest.importorskip("safetensors.torch")
        files.save_file(layer.state_dict(), tmp_path / "weights")
        layer.load_state_dict(held := files.load_file(tmp_path / "weights"), assign=True)
    check = frozen(layer)
    hashed.clear()
    check()
    assert not hashed
    layer.weight.data[1] = 5
    check()


def test_access_that_changes_nothing_compiles_nothing(compilations: list, hashed: list) -> None:
    layer = nn.Linear(5, 3)
    check = frozen(layer)
    address = layer.weight.data_ptr()
    layer.weight.detach().numpy().sum()
    layer.load_state_dict(layer.state_dict())
    check()
    hashed.clear()
    check()
    assert (len(compilations), hashed, layer.weight.data_ptr()) == (1, [], address)


def test_a_resized_weight_is_watched_again(compilations: list, hashed: list) -> None:
    layer = nn.Linear(5, 3)
    check = frozen(layer)
    layer.weight.untyped_storage().resize_(1000)
    check()
    hashed.clear()
    check()
    assert (len(compilations), hashed) == (1, [])
    layer.weight.data.mul_(2)
    check()


def test_a_weight_that_keeps_changing_is_read_live_until_it_settles(compilations: list) -> None:
    layer = nn.Linear(5, 3)
    check = frozen(layer)
    for _ in range(20):
        layer.weight.data = layer.weight.data * 0.9
        check()
    assert len(compilations) == 4 and len(compilations[-1]().inputs) == 3
    for _ in range(128):
        check()
    assert len(compilations) == 5 and len(compilations[-1]().inputs) == 2


@torch.no_grad()
def test_a_weight_that_keeps_changing_stays_quantised() -> None:
    layer, x = nn.Linear(64, 64), torch.randn(4, 64)
    fast = compiled(layer, weight_dtype="int8")
    results = []
    for _ in range(5):
        layer.weight.data.neg_()
        results.append(fast(x))
    assert torch.equal(results[0], results[4]) and not torch.equal(results[0], results[1])


@torch.no_grad()
def test_freeze_follows_the_weights(compilations: list) -> None:
    first, second, x = nn.Linear(5, 3), nn.Linear(5, 3), torch.randn(4, 5)
    fast_first, fast_second = compiled(first, freeze=True), compiled(second, freeze=True)
    for _ in range(2):
        assert_same_call(first, fast_first, x)
        assert_same_call(second, fast_second, x)
    assert [len(model().inputs) for model in compilations] == [2, 2]  # the destination, and x

    first.weight.mul_(2)
    assert_same_call(first, fast_first, x)
    first.bias.data = torch.randn(3)
    assert_same_call(first, fast_first, x)
    first.load_state_dict(nn.Linear(5, 3).state_dict(), assign=True)
    assert_same_call(first, fast_first, x)
    assert len(compilations) == 5


@torch.no_grad()
def test_frozen_weights_die_with_their_module(compilations: list) -> None:
    keeper, x = nn.Linear(5, 3), torch.randn(4, 5)
    compiled(keeper, freeze=True)(x)
    compiled(nn.Linear(5, 3), freeze=True)(x)
    gc.collect()
    assert [model() is not None for model in compilations] == [True, False]


@torch.no_grad()
def test_freeze_leaves_written_buffers_live() -> None:
    model, eager, x = nn.BatchNorm1d(5), nn.BatchNorm1d(5), torch.randn(4, 5)
    fast = compiled(model, freeze=True)
    for _ in range(3):
        torch.testing.assert_close(fast(x), eager(x))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_freeze_is_refused_with_gradients() -> None:
    with pytest.raises(wootz.Error, match="freeze=True is for inference"):
        compiled(nn.Linear(5, 3), freeze=True)(torch.randn(4, 5))
