import pytest
import torch
from torch import vmap
from torch._higher_order_ops.associative_scan import associative_scan, associative_scan_op
from torch.export import Dim
from torch.nn import functional

import wootz
from tests.support.eager_oracle import assert_same_call, check, random
from tests.support.harness import Function

FUNCTIONS = {
    "pointwise and reductions": lambda a, w: (a * w[0]).sum(0).softmax(0) + a.argmax(),
    "views": lambda a, w: torch.cat([a.flip(0), functional.pad(a[1:], (0, 0, 2, 0))]).T.flatten(),
    "one matrix for all": lambda a, w: a @ w,
    "a matrix for each": lambda a, w: w[:3] @ a.T,
    "indices": lambda a, w: (
        w[a.argsort(1)].cumsum(1).scatter_add(0, (a > 0).long()[..., None], a[..., None])
    ),
    "one filter for all": lambda a, w: functional.conv1d(a[None], w[:, :3, None]),
    "a filter for each": lambda a, w: functional.conv1d(w[None], a[..., None]).flatten(),
    "a loop": lambda a, w: torch.linalg.solve(torch.eye(70) * 9 + a.sum() / 99, torch.ones(70)),
    "complex": lambda a, w: torch.fft.rfft(a).abs(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap(name):
    function = vmap(FUNCTIONS[name], in_dims=(1, None))
    check(lambda x, w: function(x, w), random(3, 4, 5), random(5, 5))


def test_nested_vmaps_at_any_size():
    def distances(x, y):
        return vmap(lambda a: vmap(lambda b: (a - b).norm())(y))(x)

    model = check(distances, random(4, 3), random(5, 3), dynamic_shapes=[{0: Dim.DYNAMIC}] * 2)
    assert_same_call(model, distances, random(1, 3), random(40, 3))


def test_every_example_is_checked():
    x = torch.eye(2).repeat(3, 1, 1)
    model = check(lambda x: vmap(torch.linalg.inv)(x), x)
    x[2] = 0
    with pytest.raises(torch.linalg.LinAlgError):
        model(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: vmap(lambda a: a.add_(1))(x), "writes to its argument"),
        (lambda x: vmap(lambda a: a + torch.rand(2), randomness="different")(x), "random numbers"),
    ],
)
def test_what_would_differ_is_refused(function, reason):
    with pytest.raises(NotImplementedError, match=reason):
        wootz.compile(Function(function), (random(3, 2),))


def recurrence(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def test_associative_scan():
    def scan(a, b):
        return associative_scan(recurrence, (a, b), 1, reverse=True, combine_mode="generic")

    check(scan, random(2, 13, 3) / 2, random(2, 13, 3))


def test_the_pointwise_scan_of_a_gpus_export():
    def scan(a, b):
        return associative_scan_op(lambda *x: recurrence(x[:2], x[2:]), [a, b], ())

    shapes = [{0: Dim("length")}] * 2
    model = check(scan, random(13, 3) / 2, random(13, 3), dynamic_shapes=shapes)
    assert_same_call(model, scan, random(64, 3) / 2, random(64, 3))
