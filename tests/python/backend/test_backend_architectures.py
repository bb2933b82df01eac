"""The tiny `transformers` models, through the backend."""

import pytest
import torch

from tests.python.compiler.test_architectures import ARCHITECTURES, assert_agrees, build, tensors_of
from tests.support.backend_oracle import compiled, gradients, relative_error


def quick_only(*quick: str) -> list:
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in ARCHITECTURES]


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    torch.compiler.reset()


@pytest.mark.parametrize("name", quick_only("t5"))
def test_inference(name):
    model, inputs = build(name)
    with torch.no_grad():
        assert_agrees(compiled(model, freeze=True), model, inputs)


@pytest.mark.parametrize("name", quick_only("llama"))
def test_gradients(name):
    model, inputs = build(name)
    leaves = [x for x in model.parameters() if x.requires_grad]

    def all_gradients(forward):
        results = gradients(lambda: tensors_of(forward(**inputs))[0], (), leaves)[1:]
        pairs = zip(results, leaves, strict=True)
        return torch.cat([(torch.zeros_like(y) if x is None else x).flatten() for x, y in pairs])

    if name in (
        "mixtral",
        "qwen3_moe",
    ):  # Their backward pass has an operator of the library's own.
        with pytest.warns(UserWarning, match=r"support transformers.grouped_mm_\w+.default "):
            actual = all_gradients(compiled(model, fallback=True))
    else:
        actual = all_gradients(compiled(model))
    assert relative_error(actual, all_gradients(model)) < 1e-5
