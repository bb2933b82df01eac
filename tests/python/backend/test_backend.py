"""`torch.compile(backend="wootz")` in inference."""

import math
import warnings

import pytest
import torch
from torch import nn

import wootz
from tests.support.backend_oracle import (
    assert_agrees,
    assert_same_call,
    compiled,
    record_compilations,
)
from tests.support.harness import run_python


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def compilations(monkeypatch: pytest.MonkeyPatch) -> list:
    return record_compilations(monkeypatch)


@torch.library.custom_op("wootz_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


@torch.library.custom_op("wootz_test::add_into", mutates_args=("total",))
def add_into(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x


def test_needs_no_import() -> None:
    program = (
        "import torch; "
        "print(torch.compile(lambda x: x.relu() + 1, backend='wootz')(torch.tensor([-1., 2.])))"
    )
    assert run_python("-c", program) == "tensor([1., 3.])\n"


def test_reads_weights_live() -> None:
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()).eval()
    fast, x = compiled(model), torch.randn(2, 3, 6, 7)
    with torch.no_grad():
        assert_same_call(model, fast, x)
        model[0].weight.data.mul_(2)
        assert_same_call(model, fast, x)


def test_strided_inputs_and_outputs(compilations: list) -> None:
    def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
        return [x * 2 for x in tensors] + [(x + 1).t().contiguous() for x in tensors[1:]]

    base = torch.randn(6, 20)
    image = torch.randn(2, 5, 3, 4).to(memory_format=torch.channels_last)
    tensors = [image, base.t(), base[1:5, 3:18:2], base[0].expand(3, 20), base[:0], base[:1, :1]]
    torch.testing.assert_close(compiled(function)(*tensors), function(*tensors), check_stride=True)
    assert len(compilations) == 1


def test_results_alias_as_in_eager() -> None:
    def function(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        y = x.sin()
        return x, x[1:, ::2].t(), y, y[2], y.sum(0).expand(4, -1), x.sin(), y

    x = torch.randn(3, 5)
    results = compiled(function)(x)
    torch.testing.assert_close(results, function(x), check_stride=True)
    addresses = [result.untyped_storage().data_ptr() for result in results]
    assert [addresses.index(address) for address in addresses] == [0, 0, 2, 2, 4, 5, 2]
    assert results[0] is x and results[2] is results[6]
    assert results[3].storage_offset() == 10


def test_results_belong_to_the_caller() -> None:
    fast = compiled(lambda x: (x + 1, torch.ones(3)))
    first = fast(torch.zeros(3))
    first[1].zero_()
    second = fast(torch.ones(3))
    assert [x.tolist() for x in (*first, *second)] == [[1] * 3, [0] * 3, [2] * 3, [1] * 3]


def test_writes_to_inputs() -> None:
    def function(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        before = x + y
        x[1:].copy_(x[:-1].clone())
        y.mul_(x)
        return before, y[0]

    assert_agrees(function, torch.randn(4, 5), torch.randn(5, 4).t())
    x, y = torch.randn(4, 5), torch.randn(4, 5)
    compiled(function)(x, y)
    assert x._version > 0


def test_writes_to_inputs_that_share_memory() -> None:
    """Each layout is compiled anew, and must not find another's graph in the cache."""

    def function(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x.add_(1)
        return x * y

    other = torch.randn(4, 6)[:, 1:4]
    compiled(function)(torch.randn(4, 6)[:, :3], other)
    for columns in (slice(3, 6), slice(1, 4), slice(2, 5)):
        torch.compiler.reset()
        actual = torch.randn(4, 6)
        expected = actual.clone()
        torch.testing.assert_close(
            compiled(function)(actual[:, :3], actual[:, columns]),
            function(expected[:, :3], expected[:, columns]),
        )
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_beside_views_as_a_dtype_of_another_size(dynamic: bool) -> None:
    def function(x: torch.Tensor) -> list[torch.Tensor]:
        before = x.view(torch.uint8).sum()
        x *= 2
        x.view(torch.int16)[:, ::2] &= 255
        return [before, x.view(torch.int64) + 1, x.view(torch.int8).sum(1)]

    assert_agrees(function, torch.randn(3, 6), dynamic=dynamic)


def test_a_write_to_an_input_that_pytorch_has_viewed() -> None:
    """A view that Wootz refuses reaches the compiled part as a second input on the same memory."""

    def function(x: torch.Tensor) -> torch.Tensor:
        total = x.view(torch.bits8).view(torch.uint8).sum()
        x *= 2
        return total

    with pytest.warns(UserWarning, match="aten.view.dtype"):
        assert_agrees(function, torch.randn(5), fallback=True)


def test_an_answer_that_differs_between_releases_is_this_ones() -> None:
    assert_agrees(torch.angle, torch.tensor([-0.0, 0.0, -1.0]))


def test_new_sizes_compile_nothing(compilations: list) -> None:
    def function(x: torch.Tensor, shift: int) -> tuple:
        rows = x.flatten(0, 1)
        return torch.cat([rows, rows]).softmax(0) + shift, x.transpose(0, 1) / x.size(0), len(rows)

    fast = compiled(function, dynamic=True)
    for shape, shift in [((2, 3, 7), 5), ((9, 4, 33), -6), ((5, 5, 2), 7)]:
        assert_same_call(function, fast, torch.randn(shape), shift)
    assert len(compilations) == 1


def test_numbers_that_change() -> None:
    def function(x: torch.Tensor, scale: float, count: int) -> torch.Tensor:
        return x[:count] * scale + torch.arange(count)

    fast = compiled(function, dynamic=None)
    for scale, count in [(0.5, 3), (1.5, 4), (-2.0, 7)]:
        assert_same_call(function, fast, torch.randn(9), scale, count)


def test_functions_of_a_size(compilations: list) -> None:
    def function(x: torch.Tensor) -> list:
        n = len(x)
        numbers = [abs(n - 6), abs(5.5 - n), n ^ 5, round(n / 2), math.log2(n), math.sqrt(n)]
        numbers += [f(n) for f in (math.sin, math.cos, math.tan, math.atan, math.sinh, math.cosh)]
        numbers += [f(1 / n) for f in (math.asin, math.acos, math.tanh)]
        return [x * number for number in numbers]

    fast = compiled(function, dynamic=True)
    for length in (3, 5, 8, 7):
        assert_same_call(function, fast, torch.randn(length, dtype=torch.float64))
    assert len(compilations) == 1


def test_sizes_that_depend_on_data() -> None:
    def function(x: torch.Tensor) -> tuple:
        kept = x[x > 0]
        return kept * 2, (x > 0).sum().item() + 1, triple(kept).sum()

    fast = torch.compile(function, backend="wootz", fullgraph=True)
    with pytest.warns(UserWarning, match="wootz_test.triple"):
        for x in (torch.randn(4, 5), torch.randn(4, 5), -torch.ones(4, 5)):
            assert_same_call(function, fast, x)


def test_constants_and_no_inputs() -> None:
    assert_agrees(lambda: torch.tensor([[1.0, 2.0], [3.0, 4.0]]).t() @ torch.ones(2))


def test_control_flow() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
        step = torch.zeros((), dtype=torch.int64)
        return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + i), (step, x))[1]

    fast = compiled(function)
    for x in (torch.rand(5), -torch.rand(5)):
        assert_same_call(function, fast, x)


def test_graph_breaks(compilations: list) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        y = x.exp()
        return y + 1 if y.sum() > 10 else y - 1

    fast = compiled(function)
    for x in (torch.zeros(5), torch.ones(5)):
        assert_same_call(function, fast, x)
    assert len(compilations) == 3


def test_autocast() -> None:
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU())
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_agrees(model, torch.randn(4, 8))


def test_inference_mode() -> None:
    with torch.inference_mode():
        assert_agrees(nn.Linear(5, 3), torch.randn(2, 4, 5), freeze=True)


def test_unsupported_operators_run_in_pytorch_with_one_warning(compilations: list) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        y = triple((x * 2).t())
        z = (y @ y.t() + triple(y).sum()).cdouble().logcumsumexp(0).real[0]
        return z.reshape(-1, 1) + y

    fast = compiled(function, dynamic=True, fallback=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shape in [(3, 4), (5, 2)]:
            x = torch.randn(shape, dtype=torch.float64)
            torch.testing.assert_close(fast(x), function(x))
    (message,) = [str(x.message) for x in caught if "Wootz" in str(x.message)]
    assert "wootz_test.triple.default (supply it with register_op" in message
    assert ", aten.logcumsumexp.default" in message
    assert len(compilations) == 4


def test_custom_operator_that_writes() -> None:
    def function(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        before = total * 2
        add_into(total, x.exp())
        return before + total

    with pytest.warns(UserWarning, match="wootz_test.add_into"):
        assert_agrees(function, torch.randn(7), torch.randn(7), fallback=True)


def test_tensors_on_another_device_run_in_pytorch() -> None:
    with pytest.warns(UserWarning, match="a tensor is on meta"):
        assert compiled(lambda x: x + 1, fallback=True)(torch.ones(3, device="meta")).is_meta


def test_fallback_can_be_forbidden() -> None:
    with pytest.raises(NotImplementedError, match=r"wootz_test.triple.*fallback=False") as error:
        compiled(lambda x: triple(x) + 1)(torch.ones(3))
    assert isinstance(error.value, wootz.Error)


def test_bad_data_raises() -> None:
    fast = compiled(lambda table, index: table[index])
    with pytest.raises(IndexError, match="7"):
        fast(torch.randn(5), torch.tensor([1, 7]))
    assert fast(torch.arange(5.0), torch.tensor([1, -1])).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"freez": True}, TypeError, "unknown option 'freez'; the options are freeze, .*threads"),
        ({"freeze": 1}, TypeError, "freeze must be True or False"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
    ],
)
def test_bad_options(options: dict, kind: type[Exception], message: str) -> None:
    with pytest.raises(kind, match=message) as error:
        compiled(lambda x: x + 1, **options)(torch.ones(3))
    assert isinstance(error.value, wootz.Error)


def test_modes_are_accepted() -> None:
    fast = torch.compile(lambda x: x + 1, backend="wootz", mode="reduce-overhead")
    assert fast(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
@torch.no_grad()
def test_the_fused_layers_of_inference_do_not_fall_back(norm_first: bool, activation: str) -> None:
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, activation=activation, batch_first=True, norm_first=norm_first
    ).eval()
    for parameter in layer.parameters():
        parameter.normal_(std=0.3)
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1)
    padding = torch.arange(5) >= torch.tensor([[5], [3], [0]])

    def run(x: torch.Tensor) -> list:
        return [
            layer(x),
            layer(x, src_key_padding_mask=padding),
            layer(x, causal, padding),
            layer.self_attn(x, x, x, attn_mask=causal),
            layer.self_attn(x, x, x, padding, average_attn_weights=False),
            layer.self_attn(x, x, x, need_weights=False),
        ]

    x = torch.randn(3, 5, 16)
    with torch.profiler.profile() as profile:
        run(x)
    assert "aten::_transformer_encoder_layer_fwd" in {event.name for event in profile.events()}
    assert_agrees(run, x)
