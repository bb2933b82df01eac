"""Arguments and results of any nesting, stored tensors, and higher-order operators."""

import collections
import dataclasses

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.utils import _pytree as pytree

import wootz
from tests.support.backend_oracle import assert_agrees, assert_same_gradients
from tests.support.eager_oracle import archive_of, as_module, assert_same_call, check, random

Pair = collections.namedtuple("Pair", "low high")
pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    spare: torch.Tensor | None = None


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


def test_nested_arguments_and_results():
    def function(pair, batch, *, shift):
        total = pair.low + pair.high * batch["scale"][0] + batch[3] + shift
        return {"total": total, "parts": [Pair(total.min(), total.max()), None, 4, "done"]}

    arguments = Pair(random(3), random(2, 3)), {"scale": [random(1)], 3: random()}
    compiled = check(function, *arguments, shift=random(3))
    assert [x.name for x in compiled.inputs] == [
        "pair.low",
        "pair.high",
        "batch.scale_0",
        "batch_1",
        "shift",
    ]
    assert [x.name for x in compiled.outputs] == ["total", "parts_0.low", "parts_0.high"]
    assert compiled(*arguments, shift=random(3))["parts"][0]._fields == ("low", "high")


def test_dataclass_result_has_its_fields():
    result = wootz.load(archive_of(lambda x: Scores(x.max()), random(4)))(random(4))
    assert list(result) == ["best"]
    assert result.best == random(4).max()


def test_literal_arguments_must_be_passed_again():
    def function(x, power, mode, nothing):
        return x**power if mode == "raise" and nothing is None else x

    compiled = check(function, random(3), 2, "raise", None)
    with pytest.raises(wootz.Error, match="power"):
        compiled(random(3), 3, "raise", None)


class Stored(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 4)
        self.head = nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight
        self.transposed = nn.Parameter(random(6, 5).t())
        self.register_buffer("slice", random(40)[7:22:3])
        self.register_buffer("repeated", random(1).expand(5), persistent=False)
        self.register_buffer("empty", torch.zeros(0))
        self.register_buffer("unused", torch.zeros(2, dtype=torch.complex64))
        self.attribute = torch.tensor([True, False, True, True, False])

    def forward(self, ids):
        y = self.head(self.embed(ids)) @ self.transposed.t() + self.slice * self.repeated
        return y * self.attribute + self.empty.sum() + torch.tensor([1.0, 2, 3, 4, 5]), self.slice


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_stored_tensors_of_every_layout(decompose):
    torch.manual_seed(0)
    check(Stored(), torch.tensor([5, 0, 2]), decompose=decompose)


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_cond(decompose):
    class Gate(nn.Linear):
        def forward(self, x):
            def inner(y):
                return torch.cond(y.max() > 3, torch.sin, torch.cos, (y,))

            def outer(y):
                return nn.functional.linear(y, self.weight).view(y.shape[0], 4)

            return torch.cond(x.sum() > 0, inner, outer, (x,))

    torch.manual_seed(0)
    model = Gate(4, 4)
    shapes = ({0: Dim.DYNAMIC},)
    compiled = check(model, random(3, 4), dynamic_shapes=shapes, decompose=decompose)
    for value in (-1.0, 1.0, 5.0):
        assert_same_call(compiled, model, torch.full((5, 4), value))


def test_cond_on_a_size():
    def function(x):
        return torch.cond(x.shape[0] > 4, lambda y: y * 2, lambda y: y - 1, (x,))

    compiled = check(function, random(3), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert_same_call(compiled, function, random(6))


def test_cond_whose_shape_depends_on_the_branch():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda y: y[:2].clone(), lambda y: y[y < -1] + 1, (x,))
        return y * 2, y.sum()

    compiled = check(function, random(5) + 9, dynamic_shapes=({0: Dim.AUTO},))
    for x in (random(7) - 1, random(4) - 9, torch.zeros(3)):
        assert_same_call(compiled, function, x)


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_map_and_scan(decompose):
    def function(xs, ys, weight):
        def step(state, x):
            state = (state @ weight + x).tanh()
            return state, state.sum()

        mapped = map_rows(lambda pair, w: (pair[0] @ w + pair[1], pair[1] > 0), (xs, ys), weight)
        return mapped, scan(step, xs.new_zeros(4), xs), scan(step, weight[0] + 0, xs, reverse=True)

    rows = Dim("rows")
    arguments = random(3, 4), random(3), random(4, 4)
    shapes = ({0: rows}, {0: rows}, None)
    compiled = check(function, *arguments, dynamic_shapes=shapes, decompose=decompose)
    assert_same_call(compiled, function, random(6, 4), random(6), random(4, 4))


def test_while_loop_that_carries_a_number():
    """Through the backend, since PyTorch cannot save one."""

    def function(x):
        steps, y = torch.while_loop(lambda i, y: y.sum() < 99, lambda i, y: (i + 1, y * 2), (0, x))
        return y + steps

    assert_agrees(function, torch.ones(3))


def test_while_loop():
    def function(x, limit):
        def body(i, y):
            return i + 1, y * 0.5 + x

        return torch.while_loop(lambda i, y: i < limit, body, (torch.tensor(0), x.clone()))

    compiled = check(function, random(2, 3), torch.tensor(4))
    for limit in (0, 1, 9):
        assert_same_call(compiled, function, random(2, 3), torch.tensor(limit))


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_autocast(decompose):
    def function(x, weight):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = x @ weight
            mixed = low + x
            loss = nn.functional.mse_loss(low, low * 2)
            with torch.autocast("cpu", enabled=False):
                exact = x @ weight
        return low, mixed, loss, exact

    check(function, random(3, 4), random(4, 4), decompose=decompose)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_another_default_dtype(dtype):
    def function(i):
        made = torch.ones(2), torch.full((2,), 0.1), torch.arange(0, 1, 0.3), torch.rand(2) * 0
        promoted = i / 3, i * 0.1, i.sin(), i.clamp(0.3), torch.where(i > 2, 0.1, 2)
        return made, promoted, i.float() / 3, i * 0.1j if dtype == torch.float64 else None

    torch.set_default_dtype(dtype)
    try:
        i = torch.arange(6)
        # The usual tolerance would let float32 arithmetic pass for float64.
        tolerance = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 0}
        actual, expected = check(function, i)(i), function(i)
        torch.testing.assert_close(actual[:2], expected[:2], **tolerance)
        assert_agrees(function, i)
    finally:
        torch.set_default_dtype(torch.float32)


def test_integers_compare_with_a_float_in_the_default_dtype():
    def compare(i):
        late = 1700000000.5
        return i > late, i.clone().ge_(late), torch.bucketize(late, i), torch.isin(i, late - 0.5)

    def compare_and_divide(i):
        return compare(i), i / 2

    i = torch.tensor([1700000000, 1700000001])
    check(compare, i)
    torch.set_default_dtype(torch.float64)
    try:
        assert compare(i)[0].tolist() == [False, True]
        check(compare, i)
        assert_agrees(compare, i)
        archive, expected = archive_of(compare_and_divide, i), compare_and_divide(i)
    finally:
        torch.set_default_dtype(torch.float32)
    # The dtype of the quotient shows what the default was.
    torch.testing.assert_close(wootz.load(archive)(i), expected)


def test_integers_beyond_int64():
    def function(x, i):
        floats = x * 2**63, x / (2**64 - 1) * 1e19, x < 2**63, i / 2**63 * 1e19
        return floats, i * (2**64 - 3), torch.full((2,), 2**64 - 1, dtype=torch.uint64)

    arguments = random(6), torch.arange(6)
    check(function, *arguments, dynamic_shapes=({0: Dim("count", max=2**70)}, None))
    assert_agrees(function, *arguments)
    for refused, number in [
        (lambda x, n: (x + 1, 2**63), 0),
        (lambda x, n: x + 1, 2**63),
        (lambda x, n: x + 1, -(2**70)),
    ]:
        with pytest.raises(NotImplementedError, match="does not fit in int64"):
            wootz.load(archive_of(refused, random(6), number))


def test_nested_compile_region():
    @torch.compiler.nested_compile_region
    def block(x, weight):
        return (x @ weight).softmax(0) * x.shape[0]

    def function(x, weight):
        return block(block(x, weight), weight)

    arguments = random(3, 4).double(), random(4, 4).double()
    program = torch.export.export(as_module(function), arguments, strict=True)
    assert "invoke_subgraph" in str(program.graph)  # PyTorch inlines a region that is used once
    assert_same_call(wootz.compile(program), function, *arguments)
    assert_same_gradients(function, *arguments, dynamic=True)


def test_layers_of_torch_nn():
    torch.manual_seed(0)
    model = nn.Transformer(16, 2, 1, 1, 24, batch_first=True).eval()
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    mask = nn.Transformer.generate_square_subsequent_mask(4)
    check(
        model,
        random(2, 5, 16),
        random(2, 4, 16),
        tgt_mask=mask,
        tgt_is_causal=True,
        src_key_padding_mask=padding,
        memory_key_padding_mask=padding,
    )


def test_unsupported_operators_are_listed_together():
    class Step(nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    solvers = {f"eigen{i}": Step(lambda x: torch.linalg.eigvalsh(x.cfloat()) + x) for i in range(5)}
    layers = {
        **solvers,
        "spectrum": Step(lambda x: torch.fft.fft(x).logcumsumexp(0).abs()),
        "narrow": Step(lambda x: (x.to(torch.float8_e5m2) * 2).float().exp()),
    }
    with pytest.raises(NotImplementedError) as error:
        wootz.load(archive_of(nn.Sequential(collections.OrderedDict(layers)), random(3, 3)))
    assert "aten.linalg_eigvalsh.default in eigen0, eigen1, eigen2 and 2 more" in str(error.value)
    assert "aten.logcumsumexp.default in spectrum" in str(error.value)
    assert "in narrow: it takes float8_e5m2[3, 3]" in str(error.value)
    assert "aten.exp" not in str(error.value)
