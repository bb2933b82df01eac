"""torchvision's operators, for tests that run without it: it needs a CUDA build of PyTorch.

`make test-vision` holds both these and Wootz to torchvision's own answers.
"""

from __future__ import annotations

import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from wootz._core import list_operators


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept: list[int] = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        sides = boxes[kept, 2:].minimum(boxes[i, 2:]) - boxes[kept, :2].maximum(boxes[i, :2])
        shared = sides.clamp(min=0).prod(1)
        if not ((shared / (areas[kept] + areas[i] - shared)).double() > threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


def _tents(points: Tensor, size: int) -> Tensor:
    """The weight of each pixel of an axis in each point's linear interpolation."""
    return (1 - (points[..., None] - torch.arange(size)).abs()).clamp(min=0)


def _alignments(
    regions: Tensor,
    scale: float,
    bins: Sequence[int],
    sizes: Sequence[int],
    ratio: int,
    aligned: bool,
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """For each region its image, and a matrix from pixels to bins for each axis."""
    for region in regions:
        matrices = []
        for first, last, count, size in zip(
            region[[2, 1]], region[[4, 3]], bins, sizes, strict=True
        ):
            first, last = first * scale - aligned / 2, last * scale - aligned / 2
            step = (last - first if aligned else (last - first).clamp(min=1)) / count
            samples = ratio if ratio > 0 else max(math.ceil(step), 0)
            starts = first + torch.arange(count)[:, None] * step
            points = starts + (torch.arange(samples) + 0.5) * step / samples
            is_near = (points >= -1) & (points <= size)
            weights = _tents(points.clamp(0, size - 1), size) * is_near[..., None]
            matrices.append(weights.sum(1) / max(samples, 1))
        yield int(region[0]), matrices[0], matrices[1]


def roi_align(
    images: Tensor,
    regions: Tensor,
    scale: float,
    rows: int,
    columns: int,
    ratio: int,
    aligned: bool,
) -> Tensor:
    each = _alignments(regions, scale, (rows, columns), images.shape[2:], ratio, aligned)
    results = [down @ images[i] @ across.T for i, down, across in each]
    return torch.stack(results) if results else _binned(images, regions, scale, rows, columns)


def _roi_align_backward(
    gradient: Tensor, regions: Tensor, scale: float, rows: int, columns: int, *rest: Any
) -> Tensor:
    *shape, ratio, aligned = rest
    result = gradient.new_zeros(shape)
    each = _alignments(regions, scale, (rows, columns), shape[2:], ratio, aligned)
    for own, (i, down, across) in zip(gradient, each, strict=True):
        result[i] += down.T @ own @ across
    return result


def roi_pool(
    images: Tensor, regions: Tensor, scale: float, rows: int, columns: int
) -> tuple[Tensor, Tensor]:
    peaks = _binned(images, regions, scale, rows, columns).zero_()
    places = torch.full_like(peaks, -1, dtype=torch.int32)
    numbers = torch.arange(images[0, 0].numel()).view(images.shape[2:])
    corners = regions[:, 1:] * scale
    corners = (corners.abs() + 0.5).floor() * corners.sign()
    for r, y, x in itertools.product(range(len(regions)), range(rows), range(columns)):
        window = []
        for axis, place, count in ((1, y, rows), (0, x, columns)):
            first = corners[r, axis]
            step = (corners[r, axis + 2] - first + 1).clamp(min=1) / count
            ends = first + (place * step).floor(), first + ((place + 1) * step).ceil()
            window.append(slice(*(max(int(end), 0) for end in ends)))
        if (pixels := numbers[tuple(window)].flatten()).numel():
            peaks[r, :, y, x], best = images[int(regions[r, 0])].flatten(1)[:, pixels].max(1)
            places[r, :, y, x] = pixels[best]
    return peaks, places


def _roi_pool_backward(
    gradient: Tensor,
    regions: Tensor,
    places: Tensor,
    scale: float,
    rows: int,
    columns: int,
    *shape: int,
) -> Tensor:
    result = gradient.new_zeros(shape)
    for own, region, place in zip(gradient.flatten(2), regions, places.flatten(2), strict=True):
        result[int(region[0])].flatten(1).scatter_add_(1, place.clamp(0).long(), own * (place >= 0))
    return result


def deform_conv2d(
    images: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    strides, pads, dilations = settings[0:2], settings[2:4], settings[4:6]
    groups, offset_groups, uses_mask = settings[6:]
    moves = torch.unflatten(offsets, 1, (offset_groups, *weight.shape[2:], 2))
    tents = []
    for d in (0, 1):
        taps = torch.arange(weight.shape[2 + d]).view(-1, *[1] * (3 - d)) * dilations[d]
        places = torch.arange(offsets.shape[2 + d]).view(-1, *[1] * (1 - d)) * strides[d]
        tents.append(_tents(taps + places - pads[d] + moves.select(4, d), images.shape[2 + d]))
    grouped = torch.unflatten(images, 1, (offset_groups, -1))
    windows = torch.einsum("ngijyxh,ngchw,ngijyxw->ngcijyx", tents[0], grouped, tents[1])
    if uses_mask:
        windows = windows * torch.unflatten(mask, 1, (offset_groups, 1, *weight.shape[2:]))
    windows = torch.unflatten(windows.flatten(1, 2), 1, (groups, -1))
    sums = torch.einsum("ngcijyx,gocij->ngoyx", windows, torch.unflatten(weight, 0, (groups, -1)))
    return (sums.flatten(1, 2) + bias[:, None, None]).contiguous()


def _binned(
    images: Tensor, regions: Tensor, scale: float, rows: int, columns: int, *_: object
) -> Tensor:
    return images.new_empty(regions.shape[0], images.shape[1], rows, columns)


_SHAPES = {
    # torchvision's own promises two boxes too.
    "nms": lambda x, *_: x.new_empty(torch.library.get_ctx().new_dynamic_size(min=2)).long(),
    "roi_align": _binned,
    "roi_pool": lambda *args: (_binned(*args), _binned(*args).int()),
    "_roi_align_backward": lambda x, *rest: x.new_empty(rest[4:8]),
    "_roi_pool_backward": lambda x, *rest: x.new_empty(rest[5:9]),
    "deform_conv2d": lambda x, w, moves, *_: x.new_empty(x.shape[0], len(w), *moves.shape[2:]),
}


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(first: Tensor, *rest: Any) -> Any:
        if first.dtype not in (torch.float32, torch.float64):
            raise RuntimeError(f"{function.__name__} does not take {first.dtype}")
        return function(first, *rest)

    return checked


def register() -> None:
    if importlib.util.find_spec("torchvision") is not None:
        importlib.import_module("torchvision")
        return
    for info in list_operators():
        name, _, rest = info.schema.partition("(")
        own = name.removeprefix("torchvision::")
        if info.family == "vision" and not hasattr(torch.ops.torchvision, own):
            torch.library.define(name, f"({rest}")
            torch.library.register_kernel(name, "cpu", _on_floats(globals()[own]))
            torch.library.register_fake(name, _SHAPES[own])
