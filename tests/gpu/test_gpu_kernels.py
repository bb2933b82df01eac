"""Generated kernels on the GPU, against eager PyTorch on the CPU."""

import pytest
import torch

import wootz
from tests.gpu.kernel_mix import FUNCTIONS, exported, indexing
from tests.gpu.other_library import calls
from tests.support.eager_oracle import assert_same_call
from tests.support.harness import perceptron
from tests.support.toy_device import raises
from wootz import Buffer


@pytest.mark.parametrize("function", FUNCTIONS)
def test_agrees_with_eager(gpu, function):
    archive, arguments = exported(function)
    assert_same_call(wootz.load(archive, device=gpu), function, *arguments)


def test_a_bad_index_is_raised_and_the_device_lives_on(gpu):
    archive, (x, rows) = exported(indexing)
    model = wootz.load(archive, device=gpu)
    with raises(IndexError, "12"):
        model(x, rows + 1)
    assert_same_call(model, indexing, x, rows)


def test_repeated_calls_replay_a_graph(stand_in):
    module = torch.nn.Sequential(
        *(perceptron() if i == 0 else torch.nn.Linear(4, 4) for i in range(9))
    )
    model = wootz.compile(module, (torch.zeros(3, 8),), device=stand_in)
    given = Buffer.zeros((3, 8), wootz.DType.float32, stand_in)

    def run_and_count():
        x = torch.randn(3, 8)
        given.inplace_copy_from(Buffer.from_dlpack(x))
        before = calls("cuGraphLaunch"), calls("cuLaunchKernel")
        torch.testing.assert_close(torch.from_numpy(model(given).to_numpy()), module(x))
        return calls("cuGraphLaunch") - before[0], calls("cuLaunchKernel") - before[1]

    counts = [run_and_count() for _ in range(6)]
    assert counts[0][1] >= 9 and counts[-1] == (1, 0)
