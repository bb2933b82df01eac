"""Files compiled here for AArch64, run by a cross-built libwootz and compared with eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils import _pytree as pytree

import wootz
from tests.emulated.emulator import Machine, tensors_in
from tests.python.compiler import test_architectures as architectures
from tests.python.operators import test_operators as operators
from tests.support.harness import Function, export_to, run_program
from tests.support.operator_cases import failures_of

MODELS = ["bert", "gpt2", "llama", "mixtral", "mamba", "vit", "resnet", "mobilenet", "whisper"]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_eager(name, arm, tmp_path):
    model, inputs = architectures.build(name)
    file = arm.save(wootz.compile(model, (), inputs), tmp_path)
    architectures.assert_agrees(lambda **inputs: arm.run(file, inputs), model, inputs)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [(family, torch.float32) for family in operators.FAMILIES]
    + [
        (family, dtype)
        for family in ("arithmetic", "conversions", "reductions")
        for dtype in (torch.int64, torch.uint8, torch.float16, torch.float64)
    ],
    ids=str,
)
def test_operators_agree_with_eager(family, dtype, arm, tmp_path, monkeypatch):
    load = wootz.load

    def load_on_arm(archive, **options):
        model = load(archive, **options)
        file = arm.save(model, tmp_path)

        def call(*inputs):
            """The results nest as they do on this CPU."""
            results = iter(arm.run(file, inputs))
            return pytree.tree_map_only(torch.Tensor, lambda _: next(results), model(*inputs))

        return call

    def gives_tensors(case):
        return all(isinstance(x, torch.Tensor | None) for x in case.in_eager())

    monkeypatch.setattr(wootz, "load", load_on_arm)
    cases = list(filter(gives_tensors, operators.family_cases(family, dtype)))
    assert cases
    operators.assert_no_failures(failures_of(cases, must_export=False))


class Templates(torch.nn.Module):
    """Large enough for full tiles, Winograd's method and several threads."""

    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Conv2d(64, 64, 3, padding=1)
        self.depthwise = torch.nn.Conv2d(64, 64, 3, padding=1, groups=64)
        self.linear = torch.nn.Linear(64, 150)

    def forward(self, image):
        x = self.depthwise(self.dense(image).relu()).flatten(2).mT
        return F.gelu(self.linear(x)), F.scaled_dot_product_attention(x, x, x, is_causal=True)


def test_templates_take_any_size_strides_and_thread_count(arm, tmp_path):
    torch.manual_seed(0)
    model = Templates().requires_grad_(False)
    example, shapes = torch.randn(2, 64, 16, 16), [{0: Dim.DYNAMIC}]
    file = arm.save(wootz.compile(model, (example,), dynamic_shapes=shapes), tmp_path)
    for image in (torch.randn(1, 64, 16, 16), torch.randn(3, 16, 16, 64).permute(0, 3, 1, 2)):
        alone = arm.run(file, image, threads=1)
        torch.testing.assert_close(alone, list(model(image)))
        torch.testing.assert_close(arm.run(file, image, threads=3), alone, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("extensions", "options"),
    [
        ("+dotprod", {"precision": "int8"}),
        ("+dotprod+i8mm", {"precision": "int8"}),
        ("+dotprod+i8mm", {"weight_dtype": "int4"}),
        ("+bf16", {"precision": "bfloat16"}),
    ],
    ids=str,
)
def test_dot_products_give_this_cpus_answers(extensions, options, arm, tmp_path):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(200, 70).requires_grad_(False), torch.randn(21, 200)
    model = wootz.compile(layer, (x,), dynamic_shapes=[{0: Dim.DYNAMIC}], **options)
    newest = Machine([*arm.emulator, "-cpu", "max"], arm.runner, f"aarch64{extensions}")
    file = newest.save(model, tmp_path)
    # For few rows of 4-bit weights, x86 rounds the left side.
    for rows in (x, x[:9] if "weight_dtype" in options else x[:1]):
        torch.testing.assert_close(newest.run(file, rows), [model(rows)])
    with pytest.raises(RuntimeError, match=r"DotProd|BF16"):
        arm.run(file, x)


def test_vector_math_over_every_exponent(arm, tmp_path):
    functions = [torch.exp, torch.expm1, torch.log, torch.log1p, torch.sin, torch.cos, torch.tanh]
    functions += [torch.erf, torch.round, torch.floor]
    bits = torch.randint(-(2**31), 2**31, (50_000,), generator=torch.Generator().manual_seed(0))
    x = torch.cat([bits.int().view(torch.float32), torch.tensor([0, -0.0, math.inf, -math.inf])])
    file = arm.save(wootz.compile(Function(lambda x: [f(x) for f in functions]), (x,)), tmp_path)
    for function, actual in zip(functions, arm.run(file, x), strict=True):
        # Eight units of the last place, which is the loosest bound that is documented.
        exact, unit = function(x.double()).float(), torch.finfo().eps
        tolerance = {"rtol": 8 * unit, "atol": 8 * unit * torch.finfo().tiny}
        torch.testing.assert_close(actual, exact, equal_nan=True, **tolerance)


def test_the_hosts_rounding_mode_does_not_reach_the_model(arm, tmp_path):
    x = torch.ones(9)
    file = arm.save(wootz.compile(Function(lambda x: x + 2.0**-40), (x,)), tmp_path)
    assert torch.equal(arm.run(file, x)[0], x)


def test_a_bad_index_is_reported(arm, tmp_path):
    inputs = torch.ones(4), torch.tensor([1, 7])
    file = arm.save(wootz.compile(Function(lambda x, i: x[i]), inputs), tmp_path)
    with pytest.raises(RuntimeError, match=r"status 1: .*index 7"):
        arm.run(file, inputs)


def test_one_file_serves_both_architectures_and_another_is_refused(arm, tmp_path):
    module, x = torch.nn.Linear(40, 24).requires_grad_(False), torch.randn(5, 40)
    export_to(tmp_path / "model.pt2", module, x)
    for name, flags in [("both", "--target aarch64 --target x86-64"), ("x86", "")]:
        command = f"wootz compile model.pt2 -o {name}.wootz {flags}"
        assert run_program(*command.split(), cwd=tmp_path).returncode == 0
    torch.testing.assert_close(arm.run(tmp_path / "both.wootz", x), [module(x)])
    torch.testing.assert_close(tensors_in(wootz.load(tmp_path / "both.wootz")(x)), [module(x)])
    with pytest.raises(RuntimeError, match=r"status 1: (?s:.*)x86-64"):
        arm.run(tmp_path / "x86.wootz", x)
