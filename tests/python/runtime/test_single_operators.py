"""`wootz.ops`. The operators themselves are tested through exported models."""

import numpy as np
import pytest
import torch

import wootz
from tests.support.toy_device import held, raises, upload, values
from wootz import Buffer, DType, ops


@pytest.mark.parametrize(
    "call",
    [
        lambda o, x: o.add(x, x[0], alpha=2),
        lambda o, x: o.mul(x, 0.5),
        lambda o, x: o.matmul(x, x),
        lambda o, x: o.sum(x, 1, keepdim=True),
        lambda o, x: o.max(x, 1),
        lambda o, x: o.max(x, x[1]),
        lambda o, x: o.var(x, 1),
        lambda o, x: o.softmax(x, -1),
        lambda o, x: o.cat([x, x[:1]]),
        lambda o, x: o.split(x, 3),
        lambda o, x: o.nonzero(o.gt(x, 0)),
        lambda o, x: o.div(x, 0.3, rounding_mode="floor"),
        lambda o, x: o.arange(4),
    ],
)
def test_results_agree_with_torch(call):
    x = torch.randn(3, 3, generator=torch.Generator().manual_seed(0))
    actual, expected = call(ops, Buffer.from_dlpack(x)), call(torch, x)
    if isinstance(actual, Buffer):
        actual, expected = [actual], [expected]
    torch.testing.assert_close([torch.from_dlpack(each) for each in actual], list(expected))


def test_out_and_in_place_forms():
    a, c = upload([1, 2], "cpu"), Buffer.zeros((2, 2), DType.int64)
    column = c[:, 1]
    assert ops.add(a, a, out=column) is column
    assert ops.mul_(c, 10) is c
    ops.flip(a, [0], out=a)
    assert values(c) == [[0, 20], [0, 40]] and values(a) == [2, 1]
    best, where = np.zeros(2, np.int64), np.zeros(2, np.int64)
    ops.max(c, 1, out=(best, where))
    assert (best.tolist(), where.tolist()) == ([20, 40], [1, 1])


def test_operators_queue_on_the_current_stream_and_fail_there():
    table, stream = upload([5.0, 6.0], "cpu"), wootz.Stream()
    with held(stream), stream:
        doubled = ops.add(table, table)
        ops.index_select(doubled, 0, upload([2], "cpu"))
        assert not stream.record_event().query()
    with raises(IndexError, "index 2"):
        stream.synchronize()
    assert values(doubled) == [10, 12]


def test_bad_calls():
    x = upload([1.0, 2.0], "cpu")
    assert {"add", "add_", "conv2d"} <= set(dir(ops))
    with raises(AttributeError, "no operator 'levitate'"):
        ops.levitate(x)
    with raises(TypeError, r"(?s)add\(float64\[2\], beta=1\) fits none of.*add.Tensor"):
        ops.add(x, beta=1)
    with raises(ValueError, "aten.add"):
        ops.add(x, upload([1.0, 2.0, 3.0], "cpu"))
    with raises(ValueError, r"'out' has shape \[1\]"):
        ops.add(x, x, out=x[:1])
    with raises(ValueError, "read-only"):
        ops.neg(x, out=Buffer.from_dlpack(bytes(16), copy=False).view(DType.float64))
    with raises(NotImplementedError, "toy:0 takes no generated kernels"):
        ops.add(x, x.to("toy"))
