"""A call that fails or is interrupted leaves its state and its inputs as they were."""

import contextlib
import copy
import os
import signal
import threading

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import wootz
from tests.support.harness import Function

DEVICES = [str(device) for device in wootz.devices() if device.kind in ("cpu", "cuda", "opencl")]
CHECKED = "failing::checked(Tensor x) -> Tensor"

library = torch.library.Library("failing", "DEF")
library.define(CHECKED.partition("::")[2])
library.impl("checked", torch.clone, "CompositeExplicitAutograd")


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


class Cache(torch.nn.Module):
    """Writes to a part of a cache, moves its position on, and then does something that may fail."""

    def __init__(self, write, finish, slots=6):
        super().__init__()
        self.write, self.finish = write, finish
        self.register_buffer("cache", torch.arange(slots * 3.0).reshape(slots, 3))
        self.register_buffer("position", torch.tensor([1]))

    def forward(self, x, key):
        self.write(self.cache, self.position, x)
        self.position.add_(1)
        return self.finish(self.cache, key)


def write_slot(cache, position, x):
    cache.index_copy_(0, position, x)


def write_slice(cache, _position, x):
    cache[2:5:2, 1:] += x[:, :2]


def write_twice(cache, position, x):
    cache.index_add_(0, position.repeat(2), x.expand(2, 3))
    cache[position, 1:] = cache[position - 1, :2] * 2


def decay_and_write(cache, position, x):
    cache.mul_(0.5)[position] = x


def write_at_size(cache, position, x):
    start = position.item()
    torch._check(start >= 0)
    torch._check(start < len(cache))
    cache.narrow(0, start, 1).copy_(x)


def look_up(cache, key):
    return cache[key]


def divide(cache, key):
    return cache.long() // (key - 9)


def check(cache, key):
    torch._check(key.item() < 9)
    return cache.sum()


def look_up_in_branch(cache, key):
    return torch.cond(key > 0, look_up, lambda cache, key: cache[:1] + key, (cache, key))


def call_out(cache, key):
    return cache[key.clamp(max=5)] + torch.ops.failing.checked(key)


def refuse_nine(key):
    if key == 9:
        raise wootz.Error("nine")
    return key


def state_of(model):
    return {name: torch.from_numpy(x.to_numpy()).clone() for name, x in model.state.items()}


def assert_failure_leaves_no_trace(module, model, fail):
    x, key = torch.full((1, 3), -1.0), torch.tensor([2])
    for _ in range(2):
        fail(x + 50)
        assert_close(state_of(model), module.state_dict())
        assert_close(model(x, key), module(x, key))
        assert_close(state_of(model), module.state_dict())


def compile_cache(module, **options):
    return wootz.compile(copy.deepcopy(module), (torch.ones(1, 3), torch.tensor([2])), **options)


@pytest.mark.parametrize(
    ("write", "finish"),
    [
        (write_slot, look_up),
        (write_slice, divide),
        (write_twice, check),
        (write_twice, look_up),
        (decay_and_write, look_up),
        (write_at_size, look_up_in_branch),
        (write_slot, call_out),
    ],
)
def test_an_error_leaves_the_state(write, finish, device):
    def fail(x):
        with pytest.raises(wootz.Error):
            model(x, torch.tensor([9]))

    module = Cache(write, finish)
    wootz.register_op(CHECKED, refuse_nine)
    try:
        model = compile_cache(module, device=device)
        assert_failure_leaves_no_trace(module, model, fail)
    finally:
        wootz.register_op(CHECKED, None)


def test_a_queued_call_that_fails_is_undone_before_the_next(device):
    module, x = Cache(write_twice, look_up), torch.ones(1, 3)
    model, there = compile_cache(module, device=device), wootz.Buffer.from_dlpack(x).to(device)
    for key in (2, 9, 3):
        with contextlib.suppress(IndexError):
            model(there, torch.tensor([key]))
    with contextlib.suppress(IndexError):
        wootz.synchronize()
    for key in (2, 3):
        module(x, torch.tensor([key]))
    assert_close(state_of(model), module.state_dict())


def test_a_bad_index_amid_good_ones_writes_nothing(device):
    def write(cache, at, x):
        return cache.index_copy_(0, at, x).sum()

    cache, at, x = torch.zeros(200, 2), torch.arange(100), torch.ones(100, 2)
    model = wootz.compile(Function(write), (cache.clone(), at, x), device=device)
    there = wootz.Buffer.from_dlpack(cache).to(device)
    with pytest.raises(IndexError, match=r"index_copy.* 200 is out of range"):
        model(there, at.where(at != 50, 200), x).to_numpy()
    assert not there.to_numpy().any()


def test_a_saved_model_undoes_too(tmp_path):
    def fail(x):
        with pytest.raises(IndexError):
            model(x, torch.tensor([9]))

    module = Cache(write_slot, look_up)
    compile_cache(module).save(tmp_path / "cache.wootz", targets="native")
    model = wootz.load(tmp_path / "cache.wootz")
    assert_failure_leaves_no_trace(module, model, fail)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[1], lambda x: x[1:, :, 1:].permute(1, 2, 0), lambda x: x[0, 1:], torch.flatten],
)
def test_an_indexed_write_through_a_view(view):
    def write(cache, at, key):
        view(cache)[at] = -view(cache)[at + 1]
        view(cache).index_add_(0, at % 3, view(cache)[at] * 2)
        return cache[key]

    cache, at, key = torch.arange(60.0).reshape(3, 5, 4), torch.tensor([-2, 1]), torch.tensor([1])
    model, expected = wootz.compile(Function(write), (cache.clone(), at, key)), cache.clone()
    for bad in [(at, key + 2), (at + len(view(cache)) - 2, key)]:
        with pytest.raises(IndexError):
            model(cache, *bad)
    assert_close(model(cache, at, key), write(expected, at, key))
    assert_close(cache, expected)


@pytest.mark.parametrize(
    ("write", "finish"), [(write_twice, look_up), (write_slice, lambda cache, _: cache[2] + 1)]
)
def test_a_partial_write_costs_only_its_part(write, finish):
    model = compile_cache(Cache(write, finish, slots=1 << 18))
    with wootz.profiler.profile() as trace:
        model(torch.ones(1, 3), torch.tensor([2]))
    assert 0 < sum(record.bytes for record in trace.records) < 4096


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(4))

    def forward(self, x):
        y = x.cumsum(0) * self.calls.add_(1)[0]
        return y[:, None] + y


def test_too_little_memory_for_a_result_leaves_the_state(device):
    sizes = ({0: Dim("n")},)
    model = wootz.compile(Counter(), (torch.ones(3),), dynamic_shapes=sizes, device=device)
    with pytest.raises(MemoryError):
        model(np.ones(1 << 23, np.float32))
    assert not model.state["calls"].to_numpy().any()


@contextlib.contextmanager
def signal_soon(handler=signal.default_int_handler):
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


# A call that went on to its end would take minutes, and would change the state.
def count_up(cache, key):
    (count,) = torch.while_loop(
        lambda i: i[0] < key[0], lambda i: (i + 1,), (torch.zeros_like(key),)
    )
    return cache.sum() + count


def interrupt_counting(model, x):
    with pytest.raises(KeyboardInterrupt), signal_soon():
        model(x, torch.tensor([1 << 30]))


def test_ctrl_c_stops_a_loop(device):
    module = Cache(write_slot, count_up)
    model = compile_cache(module, device=device)
    assert_failure_leaves_no_trace(module, model, lambda x: interrupt_counting(model, x))


class Distances(Counter):
    def forward(self, x):
        self.calls[1:] += 1
        return (x[:, None] - x).sin().sum(1)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_one_long_kernel(threads):
    module, x = Distances(), torch.linspace(0, 1, 2000)
    model = wootz.compile(module, (x,), dynamic_shapes=({0: Dim("n")},), threads=threads)
    with pytest.raises(KeyboardInterrupt), signal_soon():
        model(torch.ones(1 << 19))
    assert not model.state["calls"].to_numpy().any()
    assert_close(model(x), module(x), atol=1e-3, rtol=1e-5)


def test_a_handler_cannot_use_the_state_of_the_call_that_it_interrupts():
    model = compile_cache(Cache(write_slot, count_up))
    with (
        pytest.raises(RuntimeError, match="during its own call"),
        signal_soon(lambda *_: model.reset()),
    ):
        model(torch.ones(1, 3), torch.tensor([1 << 30]))


def test_ctrl_c_stops_the_wait_for_another_threads_call():
    entered, may_leave = threading.Event(), threading.Event()

    def wait(key):
        entered.set()
        may_leave.wait(60)
        return key

    wootz.register_op(CHECKED, wait)
    model = compile_cache(Cache(write_slot, call_out))
    arguments = torch.ones(1, 3), torch.tensor([2])
    other = threading.Thread(target=model, args=arguments)
    other.start()
    try:
        entered.wait()
        with pytest.raises(KeyboardInterrupt), signal_soon():
            model(*arguments)
    finally:
        may_leave.set()
        other.join()
        wootz.register_op(CHECKED, None)
    assert model.state["position"].item() == 2
