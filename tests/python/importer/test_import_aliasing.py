"""In-place writes, views that share memory, and the inputs and buffers that a model mutates."""

import copy

import pytest
import torch
from torch import nn

import wootz
from tests.support.eager_oracle import archive_of, assert_same_call, check, random


def read_before_write(x):
    before = x * 2
    x.add_(1)
    return before, x + before


def write_through_slices(x):
    y = x.clone()
    y[1:3, ::2] = 7
    y[:, -1] *= y[:, 0]
    return y


def earlier_view_sees_write(x):
    y = x + 1
    row, column = y[2], y.t()[1]
    y.mul_(3)
    row.neg_()
    return row, column, y


def overlapping_copy(x):
    x[1:] = x[:-1].clone()
    return x.sum(0)


def write_through_reshapes(x):
    y = x.clone()
    y.view(-1)[3:9].zero_()
    y.view(2, 2, 6).transpose(0, 2).relu_()
    y.flatten().add_(1)
    y.unsqueeze(0).expand(1, 4, 6)[0, 0].fill_(5)
    return y


def reshapes_that_copy(x):
    y = x.clone()
    y.t().reshape(-1).zero_()
    y.t().contiguous().zero_()
    y[:, :4].flatten().zero_()
    y.double().zero_()
    y.to(torch.float32, copy=True).zero_()
    return y


def reshapes_that_alias(x):
    y = x.clone()
    y[:, :4].reshape(2, 2, 4).add_(1)
    y.contiguous().mul_(2)
    y.float().sub_(3)
    y.detach().add_(5)
    return y


def write_through_parts(x):
    first, second = x.chunk(2, 1)
    first.add_(second)
    for row in x.unbind():
        row.mul_(row[0].clone())
    x.diagonal(1).fill_(9)
    return second + 0


def views_made_in_place(x):
    y = x * 2
    z = y[1:]
    z.unsqueeze_(0).transpose_(1, 2).add_(1)
    return y, z + 0


def indexed_writes(x):
    x[torch.tensor([3, 0]), 1:3] = torch.tensor([5.0, 6.0])
    x[x < -1] = 0
    x.t()[1].index_add_(0, torch.tensor([2, 2]), torch.ones(2))
    return x.cumsum(1)


def results_into_views(x):
    y = torch.zeros(4, 12)
    torch.mul(x, 2, out=y[:, :6])
    return y


def write_changes_dtype(x):
    y = x.half()
    y += x.double()
    z = torch.zeros(4, 6, dtype=torch.int32)
    z[1] = x[0] * 10
    return y, z


def strided_views(x):
    y = (x + 1).t()
    y.as_strided((3, 2), (5, 2), 1).mul_(10)
    return y + 0, y[1:].as_strided((2, 2), (1, 6)) + 0


def write_without_grad(x):
    with torch.no_grad():
        x[0].add_(1)
        y = x[1]
    y.mul_(2)
    return x + 0


def returns_its_input(x):
    x.sin_()
    return x, x[0], x


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
@pytest.mark.parametrize(
    "function",
    [
        read_before_write,
        write_through_slices,
        earlier_view_sees_write,
        overlapping_copy,
        write_through_reshapes,
        reshapes_that_copy,
        reshapes_that_alias,
        write_through_parts,
        views_made_in_place,
        indexed_writes,
        results_into_views,
        write_changes_dtype,
        write_without_grad,
        returns_its_input,
    ],
)
def test_writes_have_eagers_effects(function, decompose):
    check(function, random(4, 6), decompose=decompose)


def test_as_strided_sees_the_storage():
    check(strided_views, random(4, 6))


def test_views_whose_schemas_do_not_say_so():
    def function(x, y):
        torch.einsum("ii->i", x).zero_()
        torch.einsum("ij->i", x).zero_()  # a sum, so a copy
        torch.broadcast_tensors(x, y)[1][0].add_(1)
        torch.atleast_2d(x, y)[1].mul_(2)
        torch.meshgrid(x[0], y, indexing="xy")[0][0].sub_(3)
        x.sum_to_size(4, 4).unsafe_chunk(2)[1].neg_()
        return x + y

    check(function, random(4, 4), random(4))


def test_dropout_in_eval_mode_aliases_its_input():
    check(lambda x: nn.functional.dropout(x, training=False).neg_() + x, random(4))
    check(lambda x: nn.functional.dropout(x, training=False, inplace=True).neg_(), random(4))


def test_swapped_inputs_are_written_at_once():
    def swap(x, y):
        old = x.clone()
        x.copy_(y)
        y.copy_(old)
        return x - y

    for decompose in (False, True):
        check(swap, random(5), random(5) + 1, decompose=decompose)


def test_write_to_reinterpreted_memory_is_refused():
    def flip_signs(x):
        y = x.clone()
        y.view(torch.int32).bitwise_xor_(-(2**31))
        return y

    with pytest.raises(NotImplementedError, match="also viewed as another dtype"):
        wootz.load(archive_of(flip_signs, random(4)))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", random(3, 8).t())
        self.register_buffer("length", torch.tensor([0]), persistent=False)
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, x):
        self.keys.index_copy_(0, self.length, x * self.scale)
        self.length += 1
        return self.keys.sum(0)


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_mutated_buffers_are_state(decompose):
    module = Cache()
    compiled = wootz.load(archive_of(module, random(1, 3), decompose=decompose))
    assert set(compiled.state) == {"keys", "length"}
    for _ in range(2):
        eager = copy.deepcopy(module)
        for step in range(3):
            assert_same_call(compiled, eager, random(1, 3) + step)
        compiled.reset()


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_batch_norm_in_training_mode_tracks_statistics(decompose):
    class TrainsThenEvaluates(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x), self.running_mean + 0, self.running_var + 0

    module = TrainsThenEvaluates(3)
    compiled = wootz.load(archive_of(module, random(8, 3), decompose=decompose))
    for step in range(3):
        assert_same_call(compiled, module, random(8, 3) * (step + 1))


def test_state_that_shares_memory_with_a_weight_is_refused():
    class Overlapping(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(4))
            self.register_buffer("part", self.whole[1:3])

        def forward(self, x):
            self.part.add_(x)
            return self.whole + 0

    with pytest.raises(NotImplementedError, match="'part', which shares memory with 'whole'"):
        wootz.load(archive_of(Overlapping(), random(2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_state_whose_sharing_a_file_would_lose_is_refused(dtype):
    class Window(nn.Module):
        def __init__(self, part):
            super().__init__()
            memory = torch.zeros(6)
            self.register_buffer("total", memory[:4])
            # Only persistent buffers are saved with the weights.
            self.register_buffer("part", memory[part].view(dtype), persistent=dtype == torch.int32)

        def forward(self, x):
            self.total.add_(x)
            return self.part + 1

    with pytest.raises(NotImplementedError, match="'total', which shares memory with 'part'"):
        wootz.compile(Window(slice(3, 6)), (random(4),))
    apart = Window(slice(4, 6))
    assert_same_call(wootz.compile(apart, (random(4),)), apart, random(4))
