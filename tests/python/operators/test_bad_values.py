"""Where eager raises for a tensor's values, a model raises too, and gives no number."""

import pytest
import torch
from torch import tensor
from torch.nn import functional

import wootz
from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import assert_same_call, check, random

ROWS = random(4, 3)
HALVES = torch.full((2,), 0.5)
NAN = float("nan")

# A function of one tensor, a good value of that, bad ones, and what the error says.
CASES = {
    "bce_input": (
        lambda x: functional.binary_cross_entropy(x, HALVES),
        [0.0, 1.0],
        [[0.5, 1.5], [-0.1, 0.5], [NAN, 0.5]],
        "between 0 and 1",
    ),
    "bce_target": (
        lambda x: functional.binary_cross_entropy(HALVES, x),
        [0.0, 1.0],
        [[0.5, 1.5]],
        "between 0 and 1",
    ),
    "multilabel_margin": (
        lambda x: functional.multilabel_margin_loss(ROWS[0], x),
        [2, -1, 0],
        [[0, -2, 0], [0, -1, 3]],
        "must be a class",
    ),
    "embedding_bag": (
        lambda x: functional.embedding_bag(tensor([0, 1, 2]), ROWS, x, mode="sum"),
        [0, 2, 2],
        [[1, 2, 2], [0, 2, 1], [0, 1, 4]],
        "embedding_bag",
    ),
    "segment_reduce": (
        lambda x: torch.segment_reduce(ROWS, "sum", lengths=x),
        [1, 3],
        [[1, 1], [5, -1]],
        "lengths",
    ),
    "masked_fill_half": (
        lambda x: ROWS.half().masked_fill(ROWS > 0, x),
        float("-inf"),
        [-1e9],
        "without overflow",
    ),
    "masked_fill_integer": (
        lambda x: ROWS.long().masked_fill(ROWS > 0, x),
        2.5,
        [NAN, 1e30],
        "without overflow",
    ),
    "index_fill": (
        lambda x: ROWS.to(torch.int8).index_fill(0, tensor([1]), x),
        -128,
        [128],
        "without overflow",
    ),
    "nll_loss": (
        lambda x: functional.nll_loss(ROWS[:2], x),
        [2, -100],
        [[0, -1], [3, 0]],
        "out of range",
    ),
    "masked_scatter": (
        lambda x: ROWS[0].masked_scatter(x, HALVES),
        [True, False, True],
        [[True, True, True]],
        "masked_scatter",
    ),
    "bincount": (lambda x: x.bincount(), [0, 2], [[-1, 2]], "bincount"),
}


@pytest.mark.parametrize("name", CASES)
def test_raises_where_eager_does(name):
    function, good, bad, message = CASES[name]
    model = check(function, tensor(good))
    for values in bad:
        with pytest.raises((RuntimeError, IndexError)):
            function(tensor(values))
        with pytest.raises(wootz.Error, match=message):
            model(tensor(values))
    assert_same_call(model, function, tensor(good))


def test_the_backend_raises_too():
    loss = compiled(lambda x: functional.binary_cross_entropy(x, HALVES))
    with pytest.raises(wootz.Error, match=r"between 0 and 1$"):
        loss(tensor([0.5, 1.5], requires_grad=True))
