"""`wootz.optimize` on plain modules: it gives eager's answers, whatever is done to them."""

import copy
import dataclasses
import gc
import inspect
import pickle
import random
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import wootz
from tests.support import harness
from wootz._optimize.part import MOST_NUMBERS, MOST_TRACES, suspended

GAIN = 2.0
Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Box:
    content: object


class Net(nn.Module):
    shift = 0.5

    def __init__(self, body=None):
        super().__init__()
        self.first, self.second = nn.Linear(8, 16), nn.Linear(16, 4)
        self.settings = Box({"slope": 0.1})
        self.body = body

    def forward(self, x, scale=1.0):
        hidden = nn.functional.leaky_relu(self.first(x), self.settings.content["slope"])
        hidden = self.body(self, hidden) if self.body else hidden
        return self.second(hidden) * scale * GAIN + self.shift


def rows(count=3):
    return torch.randn(count, 8)


def agrees(module, *args, **kwargs):
    actual = module(*args, **kwargs)
    with suspended():
        assert_close(actual, module(*args, **kwargs))


def test_one_trace_serves_every_size(traces):
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4)).eval()
    assert wootz.optimize(module) is module
    for shape in [(1, 3, 16, 16), (4, 3, 9, 30), (17, 3, 21, 5)]:
        agrees(module, torch.randn(shape))
    assert traces() == 1


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x * 2 if x.shape[0] == 1 else x,
        lambda _, x: x * 2 if x.shape[0] % 2 else x,
        lambda _, x: x.squeeze() * x.squeeze().ndim,
        lambda _, x: x + len(x),
        lambda _, x: x + x.sum(0)[: x.shape[0]].sum(),
        lambda _, x: x[x[:, 0] > 0],
    ],
)
@pytest.mark.parametrize("counts", [(1, 2, 3, 20), (20, 3, 2, 1, 0)])
def test_code_that_depends_on_sizes(body, counts):
    module = wootz.optimize(Net(body))
    for count in counts:
        agrees(module, rows(count))


def test_sizes_that_are_equal_by_chance_or_broadcast():
    class Sum(Net):
        def forward(self, x, y):
            return self.first(x + y)

    module = wootz.optimize(Sum())
    for a, b in [(8, 8), (1, 5), (5, 1), (1, 1), (2, 2)]:
        agrees(module, rows(a), rows(b))


def test_results_keep_their_types():
    class Many(Net):
        def forward(self, given, *, box):
            y = self.first(given["x"])
            return {"pair": Pair(y, y), "box": Box([y.max(1), y.shape[0]]), "same": box, "no": None}

    module, box = wootz.optimize(Many()), Box(rows())
    for count in (3, 5):
        x = rows(count)
        result = module({"x": x}, box=box)
        assert type(result["pair"]) is Pair
        assert result["pair"].first is result["pair"].second
        assert result["same"] is box
        assert result["no"] is None
        largest, length = result["box"].content
        assert length == count
        assert_close(largest.values, (x @ module.first.weight.T + module.first.bias).amax(1))


def scale_in_place(module):
    module.first.weight.data[3] *= 2


def replace_parameter(module):
    module.second.bias = nn.Parameter(torch.ones(4))


def change_setting(module):
    module.settings.content["slope"] = 0.7


@pytest.mark.parametrize(
    "change",
    [
        scale_in_place,
        replace_parameter,
        change_setting,
        lambda module: module.load_state_dict(Net().state_dict()),
        lambda module: setattr(module, "second", nn.Linear(16, 2)),
        lambda module: setattr(module, "shift", -1),
        lambda module: setattr(module.second.weight, "data", torch.randn(4, 16)),
        lambda module: torch.nn.utils.parametrizations.weight_norm(module.first),
    ],
)
def test_changes_are_seen(change):
    module = wootz.optimize(Net())
    agrees(module, rows())
    change(module)
    agrees(module, rows())


def test_globals_class_attributes_closures_and_data_are_seen(monkeypatch):
    factor = [3]
    module = wootz.optimize(Net(lambda self, x: x * factor[0] + self.first.bias.data))
    agrees(module, rows())
    for change in [
        lambda: monkeypatch.setitem(globals(), "GAIN", 5.0),
        lambda: monkeypatch.setattr(Net, "shift", 9),
        lambda: factor.insert(0, 4),
        lambda: setattr(module.first.bias, "data", torch.ones(16)),
    ]:
        change()
        agrees(module, rows())


class Scaler:
    factor = 2

    def __call__(self, x):
        return x * self.factor


def test_arrays_callables_and_the_users_own_modules_are_seen(monkeypatch):
    monkeypatch.setattr(harness, "SHIFT", 1, raising=False)
    module = Net(lambda self, x: self.scaler(x) * float(self.table[0]) + harness.SHIFT)
    module.scaler, module.table = Scaler(), np.ones(3)
    agrees(wootz.optimize(module), rows())
    for change in [
        lambda: module.table.fill(3),
        lambda: setattr(module.scaler, "factor", 5),
        lambda: setattr(harness, "SHIFT", 7),
    ]:
        change()
        agrees(module, rows())


def test_a_tensor_that_is_replaced_for_each_call_stops_being_compiled(traces):
    module = wootz.optimize(Net(lambda self, x: x * self.mask))
    with pytest.warns(UserWarning, match="differ in more than"):
        for _ in range(MOST_TRACES + 4):
            module.mask = torch.randn(16)
            agrees(module, rows())
    assert traces() == MOST_TRACES + 2


def test_another_dtype():
    module = wootz.optimize(Net())
    agrees(module, rows())
    module.double()
    with pytest.raises(RuntimeError, match="dtype"):
        module(rows())
    agrees(module, rows().double())


def test_a_setting_that_goes_back_and_forth_is_traced_once_each_way(traces):
    module = wootz.optimize(Net())
    for shift in [1.5, 2.5] * 3:
        module.shift = shift + 0
        agrees(module, rows())
    assert traces() == 2


def count_calls(module, x):
    module.calls = getattr(module, "calls", 0) + 1
    return x


def update_buffer(module, x):
    module.second.bias[1:].add_(1)
    return x


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda _, x: x if x.sum() > 0 else -x, "branches on a tensor's values"),
        (lambda self, x: x * self.first.bias.tolist()[0], "reads the values of a weight"),
        (lambda _, x: nn.functional.dropout(x), "draws random numbers"),
        (lambda _, x: x * random.random(), "draws random numbers in Python"),
        (lambda _, x: torch.from_numpy(x.numpy()), "cannot be traced"),
        (count_calls, "changes its attribute 'calls'"),
        (update_buffer, "writes to a buffer"),
    ],
)
def test_what_cannot_be_compiled_is_named_once_and_its_layers_are_compiled(body, reason, traces):
    plain = Net(body)
    module = wootz.optimize(copy.deepcopy(plain))

    def answers(module):
        random.seed(0)
        torch.manual_seed(0)
        return [module(rows(count)) for count in (3, 2, 5, 4)]

    with pytest.warns(UserWarning, match=f"Wootz leaves Net to PyTorch.*{reason}") as caught:
        actual = answers(module)
    assert_close(actual, answers(plain))
    assert (len(caught), traces()) == (1, 2)
    assert getattr(module, "calls", 4) == 4


def test_a_norm_in_training_keeps_its_statistics():
    plain = nn.Sequential(nn.Linear(8, 4), nn.InstanceNorm1d(3, track_running_stats=True))
    module, x = wootz.optimize(copy.deepcopy(plain)), rows()
    with pytest.warns(UserWarning, match="writes to a buffer"):
        assert_close([module(x), module(x)], [plain(x), plain(x)])
    assert_close(module.state_dict(), plain.state_dict())
    assert_close(module.eval()(x), plain.eval()(x))


def test_without_a_fallback_it_is_an_error():
    module = wootz.optimize(Net(lambda _, x: x if x.sum() > 0 else -x), fallback=False)
    with pytest.raises(NotImplementedError, match="cannot compile Net, since its code branches"):
        module(rows())


def test_a_table_that_is_filled_on_the_first_call(traces):
    def body(module, x):
        if not hasattr(module, "table"):
            module.table = torch.arange(16)
        return x + module.table

    module = wootz.optimize(Net(body))
    for _ in range(3):
        agrees(module, rows())
    assert (type(module.table), traces()) == (torch.Tensor, 1)


def test_a_hook_sees_every_call():
    module, seen = wootz.optimize(Net()), []
    module(rows())
    handle = module.first.register_forward_hook(lambda *call: seen.append(call[2].shape))
    with pytest.warns(UserWarning, match="a hook on 'first'"):
        module(rows(2))
    module(rows(5))
    handle.remove()
    module(rows(7))
    assert seen == [(2, 16), (5, 16)]


def test_a_number_that_keeps_changing_is_left_out_of_the_graphs(traces):
    module = wootz.optimize(Net())
    with pytest.warns(UserWarning, match="a number that it is given keeps changing"):
        for scale in range(MOST_NUMBERS + 4):
            agrees(module, rows(), scale)
    assert traces() == MOST_NUMBERS + 2


def test_sizes_that_the_code_fixes_stop_being_compiled(traces):
    module = wootz.optimize(Net(lambda _, x: x + int(x.shape[0])))
    with pytest.warns(UserWarning, match="differ in more than"):
        for count in range(2, MOST_TRACES + 6):
            agrees(module, rows(count))
    assert traces() == MOST_TRACES + 2


def test_bad_arguments_raise_and_spoil_nothing(runs):
    module = wootz.optimize(nn.Sequential(nn.Embedding(5, 8), Net()))
    with pytest.raises(RuntimeError, match="indices"):
        module(rows())
    with pytest.raises(IndexError):
        module(torch.tensor([1, 9]))
    agrees(module, torch.tensor([1, 4]))
    assert runs[-1][1] == [(2,)]


def test_gradients_come_from_pytorch():
    plain, x = Net(), rows()
    module = wootz.optimize(copy.deepcopy(plain))
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="needs gradients"):
            module(x).sum().backward()
        plain(x).sum().backward()
    assert_close(module.first.weight.grad, plain.first.weight.grad)


def test_it_stays_the_module_that_it_was(runs):
    module, x = Net(), rows()
    expected = module(x)
    wootz.optimize(wootz.optimize(module))
    assert list(inspect.signature(module.forward).parameters) == ["x", "scale"]
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        twin.shift += 1
        assert_close(twin(x), expected + 1)
    assert len(runs) == 2
    assert_close(torch.export.export(module, (x,)).module()(x), expected)
    assert_close(torch.compile(module, backend="eager", fullgraph=True)(x), expected)
    assert_close(torch.vmap(module)(x), expected)
    assert "forward" not in vars(wootz.restore(module))
    assert_close(module(x), expected)
    assert len(runs) == 2


def test_threads_and_inference_mode(traces):
    module, inputs = Net().requires_grad_(False), [rows(1 + i) for i in range(8)]
    expected = [module(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert_close(
            list(pool.map(torch.inference_mode()(wootz.optimize(module)), inputs)), expected
        )
    assert traces() == 1


def test_weights_go_with_their_module():
    module = wootz.optimize(Net())
    module(rows())
    weight = weakref.ref(module.first.weight)
    del module
    gc.collect()
    assert weight() is None


def test_what_is_not_a_model_or_an_option():
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module.*got str"):
        wootz.optimize("bert-base-uncased")
    with pytest.raises(TypeError, match="unknown option 'fast'"):
        wootz.optimize(Net(), fast=True)
