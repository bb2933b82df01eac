"""Wootz's vision operators, and the stand-ins of the other tests, against torchvision itself."""

import pytest
import torch
from torch.export import Dim
from torchvision import ops

import wootz
from tests.support import vision_operators

DTYPES = [torch.float32, torch.float64]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def boxes(count, dtype):
    """Some are empty, and some leave the image."""
    corners = torch.rand(count, 2, dtype=dtype) * 70 - 10
    return torch.cat([corners, corners + (torch.rand_like(corners) * 40 - 4).relu()], 1)


def regions(count, dtype):
    return torch.cat([torch.randint(2, (count, 1)), boxes(count, dtype)], 1)


def assert_all_agree(name, tensors, settings):
    def call(*given):
        return getattr(torch.ops.torchvision, name)(*given, *settings)

    expected = call(*tensors)
    torch.testing.assert_close(wootz.compile(Function(call), tensors)(*tensors), expected)
    torch.testing.assert_close(getattr(vision_operators, name)(*tensors, *settings), expected)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nms(dtype):
    assert_all_agree("nms", (boxes(700, dtype), torch.rand(700, dtype=dtype)), [0.3])


def test_nms_of_any_number():
    def suppress(corners, scores):
        return ops.nms(corners, scores, 0.5)

    example = boxes(9, torch.float32), torch.rand(9)
    model = wootz.compile(Function(suppress), example, dynamic_shapes=[({0: Dim("count")},) * 2])
    for count in (0, 1, 5000):
        given = boxes(count, torch.float32), torch.rand(count)
        torch.testing.assert_close(model(*given), suppress(*given))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True), (0, False), (3, True)])
def test_roi_align(dtype, ratio, aligned):
    tensors = torch.rand(2, 19, 15, 17, dtype=dtype), regions(40, dtype)
    assert_all_agree("roi_align", tensors, [0.25, 3, 4, ratio, aligned])
    gradient = torch.rand(40, 19, 3, 4, dtype=dtype)
    settings = [0.25, 3, 4, *tensors[0].shape, ratio, aligned]
    assert_all_agree("_roi_align_backward", (gradient, tensors[1]), settings)


@pytest.mark.parametrize("dtype", DTYPES)
def test_roi_pool(dtype):
    tensors = torch.randn(2, 19, 15, 17, dtype=dtype), regions(40, dtype)
    assert_all_agree("roi_pool", tensors, [0.25, 3, 4])
    peaks, places = torch.ops.torchvision.roi_pool(*tensors, 0.25, 3, 4)
    settings = [0.25, 3, 4, *tensors[0].shape]
    assert_all_agree("_roi_pool_backward", (peaks, tensors[1], places), settings)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("uses_mask", [False, True])
def test_deform_conv2d(dtype, uses_mask):
    shapes = (2, 8, 9, 10), (6, 4, 3, 2), (2, 24, 5, 8), (2, 12, 5, 8), (6,)
    tensors = tuple(torch.randn(shape, dtype=dtype) for shape in shapes)
    assert_all_agree("deform_conv2d", tensors, [2, 1, 1, 0, 1, 2, 2, 2, uses_mask])
