"""What PyTorch keeps beside a tensor's elements: its version, its tangent and its storage."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing import assert_close

import wootz
from tests.support.harness import Function, export_to, run_python
from wootz import Buffer, DType


@pytest.fixture(scope="module")
def double():
    return wootz.compile(Function(lambda x: x * 2), (torch.ones(1, 4),))


@pytest.fixture(scope="module")
def double_in_place():
    return wootz.compile(Function(lambda x: x.mul_(2).sum()), (torch.ones(1, 4),))


def zeros():
    return Buffer.zeros((1, 4), DType.float32)


def batch_norm(_, x):
    wootz.ops.batch_norm(torch.eye(4), None, None, x[0], torch.ones(4), True, 0.1, 1e-5, False)


WRITES = {
    "model": lambda model, x: model(x),
    "model of a Buffer": lambda model, x: model(Buffer.from_dlpack(x)),
    "in-place operator": lambda _, x: wootz.ops.mul_(x, 2),
    "operator on a Buffer": lambda _, x: wootz.ops.mul_(Buffer.from_dlpack(x)[0], 2),
    "out": lambda _, x: wootz.ops.neg(zeros(), out=x),
    "statistics": batch_norm,
    "item": lambda _, x: Buffer.from_dlpack(x).__setitem__((0, 1), 5),
    "copy": lambda _, x: Buffer.from_dlpack(x).inplace_copy_from(zeros()),
    "batch": lambda _, x: wootz.batch_inplace_copy([Buffer.from_dlpack(x)], [zeros()]),
    "many": lambda _, x: wootz.copy_pinned_to_destinations(zeros(), [Buffer.from_dlpack(x)]),
    "backend": lambda _, x: torch.compile(lambda x: x.mul_(2).sum(), backend="wootz")(x),
}


@pytest.mark.parametrize("route", WRITES)
def test_autograd_notices_a_write_to_what_it_saved(double_in_place, route):
    weight, x = torch.ones(1, 4, requires_grad=True), torch.ones(1, 4)
    loss = (weight * x).sum()
    WRITES[route](double_in_place, x)
    assert not x.equal(torch.ones(1, 4))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_reading_leaves_the_version(double, double_in_place):
    x = torch.ones(1, 4)
    double(x)
    double_in_place.profile(x)
    wootz.ops.add(x, x, out=zeros())
    zeros().inplace_copy_from(x)
    assert x._version == 0


@pytest.mark.parametrize("route", ["model", "in-place operator", "out"])
def test_a_write_that_autograd_would_have_to_record_is_refused(double_in_place, route):
    leaf = torch.ones(1, 4, requires_grad=True)
    for x in (leaf, leaf * 1):
        with pytest.raises(RuntimeError, match="autograd cannot record"):
            WRITES[route](double_in_place, x)
        assert x.equal(torch.ones(1, 4))
    with torch.no_grad():
        WRITES[route](double_in_place, leaf)
    assert leaf._version > 0


def test_an_inference_tensor_can_be_written(double_in_place):
    with torch.inference_mode():
        assert double_in_place(torch.ones(1, 4)) == 8


READS = {
    "model": lambda model, x: model(x),
    "operator": lambda _, x: wootz.ops.neg(x),
    "import": lambda _, x: Buffer.from_dlpack(x, copy=True),
    "assignment": lambda _, x: zeros().__setitem__(..., x),
    "copy": lambda _, x: zeros().inplace_copy_from(x),
}


@pytest.mark.parametrize("route", [*READS, "backend"])
def test_a_tangent_is_refused(double, route):
    compiled = torch.compile(lambda x: x * 2, backend="wootz")
    read = READS.get(route, lambda _, x: compiled(x))
    x = torch.ones(1, 4)
    read(double, x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        with pytest.raises(NotImplementedError, match="forward-mode tangent"):
            read(double, dual)
        read(double, dual.detach())


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), inner.storage_offset())

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return NotImplemented


def freed(x):
    row = x[1:2]
    x.untyped_storage().resize_(0)
    return row


WITHOUT_MEMORY = {
    "fake": lambda read, x: read(FakeTensorMode().from_tensor(x)[1:2]),
    "wrapper": lambda read, x: read(Wrapper(x[1:2])),
    "freed": lambda read, x: read(freed(x)),
    "zero": lambda read, x: read(torch._efficientzerotensor(x.shape)[1:2]),
    "functionalize": lambda read, x: torch.func.functionalize(lambda x: read(x[1:2]))(x),
    "vmap": lambda read, x: torch.vmap(read)(x[:, None]),
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_a_tensor_without_memory_is_refused(double, kind, tmp_path):
    reads = [lambda x, route=route: route(double, x) for route in READS.values()]
    reads.append(lambda x: wootz.save_tensors(tmp_path / "x.npz", {"x": x}))
    reads.append(lambda x: wootz.ops.neg(zeros(), out=x))
    for read in reads:
        with pytest.raises(TypeError, match="has no memory of its own"):
            WITHOUT_MEMORY[kind](read, torch.ones(3, 4))


@pytest.mark.parametrize("route", READS)
def test_a_tensor_that_overhangs_its_storage_is_refused(double, route):
    x = torch.ones(3, 4)
    first, last = x[:1], x[2:]
    x.untyped_storage().resize_(44)
    READS[route](double, first)
    with pytest.raises(ValueError, match="needs 48 bytes of storage, but that has only 44"):
        READS[route](double, last)


def test_empty_and_copy_on_write_tensors_are_taken(double):
    assert wootz.ops.neg(torch.ones(0, 4)).shape == (0, 4)
    x = torch.ones(3, 4)
    assert_close(double(torch._lazy_clone(x)[2:]), x[2:] * 2)


def assert_resizable(result):
    values = result.flatten().clone()
    view = result.view(-1)
    result.resize_(100_000)[len(values) :] = 7
    assert_close(view, values)
    assert result[-1] == 7
    result.untyped_storage().resize_(0)


def test_results_are_resizable(double):
    x = torch.arange(4.0)[None]
    before = wootz.CPU().current_allocated_memory()
    result = double(x)
    held = wootz.CPU().current_allocated_memory()
    assert_resizable(result)
    assert before <= wootz.CPU().current_allocated_memory() < held
    assert torch.ones(50, out=double(x).resize_(0)).sum() == 50
    assert_resizable(wootz.compile(Function(lambda x: x[x > 9]), (x,))(x))


def test_results_and_gradients_of_the_backend_are_resizable():
    x = torch.arange(4.0, requires_grad=True)
    compiled = torch.compile(lambda x: x.sin(), backend="wootz")
    assert_resizable(compiled(x.detach()))
    assert_resizable(*torch.autograd.grad(compiled(x).sum(), x))


UNKNOWN_LAYOUT = """
import sys, torch, wootz

torch.UntypedStorage.resizable = lambda self: None  # which no field agrees with
del torch.Tensor.__dlpack_c_exchange_api__  # as in older releases
model, x = wootz.load(sys.argv[1]), torch.ones(3, 4)
result = model(x[1:2])
print(result.resize_(9)[:4].tolist())
wootz.ops.neg_(x)
print(x._version)
row = x[1:2]
x.untyped_storage().resize_(0)
try:
    model(row)
except TypeError as error:
    print("no memory" in str(error))
"""


def test_a_pytorch_whose_objects_are_laid_out_otherwise(tmp_path):
    path = export_to(tmp_path / "m.pt2", Function(lambda x: x * 2), torch.ones(1, 4))
    lines = run_python("-c", UNKNOWN_LAYOUT, path).splitlines()
    assert lines == ["[2.0, 2.0, 2.0, 2.0]", "1", "True"]
