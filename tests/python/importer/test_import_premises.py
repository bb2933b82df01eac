"""Calls that differ from the example in what an export does not record: strides, sizes of 1, shared
memory and devices. Each gets eager's answer, or an error that says why not."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import wootz
from tests.support.eager_oracle import archive_of, as_module, assert_same_call, check, load, random

BATCH = ({0: Dim.DYNAMIC},)


def transposed(*shape):
    return random(*shape).mT.contiguous().mT


def with_gaps(*shape):
    return random(*shape[:-1], shape[-1] + 2)[..., 1:-1]


def assert_refused(compiled, *args, match):
    before = [x.clone() for x in args]
    with pytest.raises(ValueError, match=match):
        compiled(*args)
    torch.testing.assert_close(list(args), before, rtol=0, atol=0)


RANK_MATTERS = {
    "softmax": lambda x: x.squeeze().softmax(0).sum(-1),
    "result": lambda x: x.squeeze(0) * 2,
    "in_place": lambda x: x.add_(1).clone().squeeze_().cumsum(0).flatten(),
    "inner_axis": lambda x: (x.t()[:, :, None].squeeze() + x.sum(0)[:, None]).flatten(),
    "list": lambda x: torch.cat([x.squeeze()] * 2, 0).flatten(),
}


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
@pytest.mark.parametrize("name", RANK_MATTERS)
def test_squeeze_that_would_change_a_rank_refuses_that_size(name, decompose):
    function = RANK_MATTERS[name]
    compiled = check(function, random(3, 2), dynamic_shapes=BATCH, decompose=decompose)
    assert_same_call(compiled, function, random(5, 2))
    assert_refused(compiled, random(1, 2), match="squeeze.* would drop an axis.*s0 = 1")


class SqueezeAndExcite(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(4, 2), nn.ReLU(True), nn.Linear(2, 4), nn.Softmax(-1))

    def forward(self, x):
        pooled = functional.adaptive_avg_pool2d(x, 1).squeeze()
        gate = self.gate(pooled)
        loss = functional.mse_loss(gate.sum(-1), x[:, 0, 0, 0].squeeze())
        return x * gate[..., None, None], pooled.view(-1, 4), pooled.max(), loss


def test_squeeze_whose_rank_does_not_show_takes_a_batch_of_one():
    model = SqueezeAndExcite()
    compiled = check(model, random(3, 4, 2, 2), dynamic_shapes=BATCH)
    assert_same_call(compiled, model, random(1, 4, 2, 2))


def test_squeeze_of_a_size_read_from_data():
    def select(x):
        return x.index_select(0, (x > 0).nonzero().squeeze())

    one, two = torch.tensor([1.0, -1, -2]), torch.tensor([1.0, -1, 2])
    assert_same_call(check(select, two), select, one)
    assert_refused(check(lambda x: x[x > 0].squeeze(), two), one, match="would drop an axis")


def read_after_write_to_reshape(x):
    y = x * 2
    y.flatten().add_(1)
    return y


def read_of_reshape_after_write(x):
    y = x * 2
    flat = y.ravel()
    y.zero_()
    return flat + 1


LAYOUT_MATTERS = {
    "reshape": lambda x: x.reshape(-1).add_(1),
    "contiguous": lambda x: x.contiguous().add_(1),
    "intermediate": read_after_write_to_reshape,
    "stale": read_of_reshape_after_write,
    "as_strided": lambda x: x.as_strided((2, 2), (1, 2)) + 0,
    "as_strided_of_result": lambda x: x.sin().as_strided((2, 2), (1, 2)) + 0,
}


@pytest.mark.parametrize("name", LAYOUT_MATTERS)
def test_a_layout_that_would_change_the_answer_is_refused(name):
    function = LAYOUT_MATTERS[name]
    for example, other in [(random, transposed), (transposed, random)]:
        compiled = wootz.compile(as_module(function), (example(3, 4),), dynamic_shapes=BATCH)
        assert_same_call(compiled, function, example(5, 4))
        compiled.profile(example(5, 4))
        assert_refused(compiled, other(3, 4), match="input 'x' .* laid out as it was at export")


def test_gaps_matter_to_a_view_of_the_input_but_not_to_a_result():
    assert_refused(
        check(LAYOUT_MATTERS["reshape"], random(3, 4)), with_gaps(3, 4), match="aten.reshape"
    )
    function = LAYOUT_MATTERS["intermediate"]
    torch.testing.assert_close(
        check(function, random(3, 4))(with_gaps(3, 4)), function(with_gaps(3, 4))
    )


def test_a_decomposed_write_through_a_reshape_keeps_to_its_layout():
    compiled = check(lambda x: x[:2].reshape(-1).add_(1), random(3, 4), decompose=True)
    assert_refused(compiled, transposed(3, 4), match="through a reshape")


def test_a_saved_model_keeps_its_conditions(tmp_path):
    def function(x):
        return x.reshape(-1).add_(1), x.squeeze() + 1

    path = tmp_path / "model.wootz"
    check(function, random(3, 4), dynamic_shapes=BATCH).save(path, ["native"])
    assert b"layout rules" in path.read_bytes()  # the extension, at which an older reader stops
    for saved in (wootz.load(path), pickle.loads(pickle.dumps(wootz.load(path)))):
        assert_same_call(saved, function, random(2, 4))
        assert_refused(saved, transposed(3, 4), match=r"strides \[1, 3\].*aten.reshape")
        assert_refused(saved, random(1, 4), match="would drop an axis")
        with pytest.raises(ValueError, match="Pass a contiguous copy"):
            saved(np.asfortranarray(random(3, 4).numpy()))


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_other_writes_and_reshapes_take_any_layout(decompose):
    def function(x):
        hidden = functional.relu((x * 2).flatten(), inplace=True)
        attention = functional.linear(x, torch.ones(4, 4)).as_strided((2, 2), (1, 2))
        x.unflatten(1, (2, 2))[:, 0].add_(1)
        return hidden, attention + 0, x.reshape(-1) * 2

    compiled = check(function, random(3, 4), dynamic_shapes=BATCH, decompose=decompose)
    for x in (transposed(3, 4), random(1, 4)):
        assert_same_call(compiled, function, x)
    assert b"layout rules" not in pickle.dumps(compiled)


def test_as_strided_of_a_contiguous_copy_takes_any_layout():
    def function(x):
        return x.contiguous().as_strided((2, 2), (1, 2)) + 0

    compiled = wootz.compile(as_module(function), (random(3, 4),))
    assert_same_call(compiled, function, transposed(3, 4))


def test_as_strided_counts_an_offset_from_the_start_of_the_storage():
    row = random(2, 6)[1]
    compiled = check(lambda x: x.as_strided((2,), (2,), 1) + 0, random(6))
    assert_refused(compiled, row, match="storage offset 6")
    compiled = check(lambda x: x.as_strided((2,), (2,)) + 0, random(6))
    torch.testing.assert_close(compiled(row), row[[0, 2]])


@pytest.mark.parametrize(
    "function", [lambda x: x.t().reshape(-1).add_(1), lambda x: x.t().contiguous().add_(1)]
)
def test_a_size_at_which_a_copy_becomes_a_view_is_refused(function):
    compiled = check(function, random(3, 4), dynamic_shapes=BATCH)
    assert_same_call(compiled, function, random(2, 4))
    assert_refused(compiled, random(1, 4), match="at these sizes aten.* gives a view")


def test_copies_that_the_strides_alone_do_not_show():
    def function(x):
        x[:, ::2].ravel().zero_()
        picked = x[:, x[0] > -9].contiguous()
        picked.t().reshape(-1).zero_()
        return picked

    check(function, random(3, 4))


@pytest.mark.parametrize(
    "split",
    [lambda x: x.chunk(2, 1), lambda x: (x[:, ::2], x[:, 1::2]), lambda x: (x[::2], x[1::2])],
    ids=["halves", "columns", "rows"],
)
def test_inputs_that_interleave_may_be_written(split):
    ours, eagers = random(4, 6), random(4, 6)
    compiled = check(lambda a, b: a.add_(b) * b, *[x.clone() for x in split(ours)])
    a, b = split(eagers)
    torch.testing.assert_close([compiled(*split(ours)), ours], [a.add_(b) * b, eagers])


def test_inputs_that_share_an_element_may_not_be_written():
    compiled = check(lambda a, b: a.add_(b), random(4, 3), random(4, 3))
    x = random(4, 6)
    assert_refused(compiled, x[:, :3], x[:, 2:5], match="'a', which shares memory with input 'b'")
    assert_refused(compiled, x[0].unfold(0, 3, 1), random(4, 3), match="elements share memory")


def test_buffers_that_interleave_may_be_written():
    class Halves(nn.Module):
        def __init__(self):
            super().__init__()
            for name, half in zip(("keys", "values"), random(2, 4).chunk(2, 1), strict=True):
                self.register_buffer(name, half)

        def forward(self, x):
            return self.keys.add_(x) * self.values

    check(Halves(), random(2))


def test_inputs_that_were_one_tensor_at_export_must_be_equal():
    def function(unused, query, key, *, value):
        return query - 2 * key + value

    x, y = random(3, 4), random(3, 4) + 1
    compiled = check(function, y + 1, x, y, value=x)
    assert_same_call(compiled, function, x, y, x, value=y.clone())
    with pytest.raises(ValueError, match="'query' and 'value' were one tensor at export"):
        compiled(x, x, y, value=y)
    with pytest.raises(NotImplementedError, match="export with a tensor for each"):
        load(archive_of(lambda a, b: a.add_(b), x, x))


def traced_for_cuda(archive, stay):
    """The file as it would be with every tensor on a GPU, but for those named in `stay`."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as source, zipfile.ZipFile(result, "w") as output:
        for entry in source.namelist():
            data = source.read(entry)
            if entry.endswith("models/model.json"):
                program = json.loads(data)
                tensors = program["graph_module"]["graph"]["tensor_values"]
                assert set(stay) <= tensors.keys()
                for name in tensors.keys() - set(stay):
                    tensors[name]["device"] = {"type": "cuda", "index": 0}
                data = json.dumps(program)
            output.writestr(entry, data)
    return result.getvalue()


def test_a_move_to_another_device_is_a_copy():
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.offset = torch.ones(3)

        def forward(self, x):
            y = self.offset.to(x.device)
            y += x
            return y

    x = random(3)
    compiled = load(traced_for_cuda(archive_of(Shifted(), x), stay=["c_offset"]))
    assert not compiled.state
    for _ in range(2):
        torch.testing.assert_close(compiled(x), x + 1)

    archive = archive_of(lambda x: x.cpu().mul_(0), x)
    torch.testing.assert_close(load(traced_for_cuda(archive, stay=["to", "mul_"]))(x), x * 0)
    torch.testing.assert_close(x, random(3))
    load(traced_for_cuda(archive, stay=[]))(x)
    assert not x.any()
