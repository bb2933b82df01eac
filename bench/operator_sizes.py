"""Calls of the declared operators at the sizes that users have, made from their small samples."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tests.support.operator_cases import (
    Case,
    Vocabulary,
    complete,
    overload_of,
    runs_in_eager,
    samples_of,
)
from wootz._core import OperatorInfo

USUAL_ELEMENTS = 1 << 18
"""Of a call's largest tensor."""
_MOST_ELEMENTS = 100 * USUAL_ELEMENTS

_IMAGES = "t(n(2), 64, 56, 56)"
_PHOTOS = "t(n(1), 3, 360, 480)"
_LAYER = "t(n(64), 8, 128), {0}, [t({1}, 128) / 9, t({1}, 128) / 9, t({1}), t({1})], True, 1, 0.0"
_MATRIX = "regular(side(160))"
_PRODUCT = "t(side(160), side(160)), t(side(160), side(160))"
_BAGS = "index(10_000, n(4096)), torch.arange(n(256)) * 16, torch.arange(n(4096)) // 16"
_SIGNALS = "t(n(256), 1024)"

# Where a sample's numbers tie its sizes down, or its growth gives nothing like real use. `n(x)` is
# x times the scale, and `side(x)` x times its root. Each name stands for all of its overloads.
USUAL_CALLS = {
    "conv1d": "t(n(2), 64, 2000), t(64, 64, 5) / 18, t(64)",
    "conv2d": f"{_IMAGES}, t(64, 64, 3, 3) / 24, t(64)",
    "conv3d": "t(n(1), 16, 16, 32, 32), t(16, 16, 3, 3, 3) / 20",
    "conv_transpose1d": "t(n(2), 64, 2000), t(64, 32, 4) / 11, t(32), [2]",
    "conv_transpose2d": f"{_IMAGES}, t(64, 32, 4, 4) / 16, t(32), [2, 2], [1, 1]",
    "conv_transpose3d": "t(n(1), 16, 16, 32, 32), t(16, 16, 2, 2, 2) / 4, None, [2, 2, 2]",
    "convolution": f"{_IMAGES}, t(128, 64, 3, 3) / 24, None, [2, 2], [1, 1], [1, 1], False, "
    "[0, 0], 1",
    "convolution_backward": f"{_IMAGES}, {_IMAGES}, t(64, 64, 3, 3) / 24, [64], [1, 1], [1, 1], "
    "[1, 1], False, [0, 0], 1, [True, True, True]",
    "max_pool2d": f"{_IMAGES}, [3, 3], [2, 2], [1, 1]",
    "max_pool2d_with_indices": f"{_IMAGES}, [3, 3], [2, 2], [1, 1]",
    "avg_pool2d": f"{_IMAGES}, [2, 2]",
    "adaptive_avg_pool2d": f"{_IMAGES}, [7, 7]",
    "upsample_nearest2d": f"{_IMAGES}, [112, 112]",
    "upsample_bilinear2d": f"{_IMAGES}, [112, 112], False",
    "upsample_bicubic2d": f"{_PHOTOS}, [224, 224], False",
    "_upsample_bilinear2d_aa": f"{_PHOTOS}, [224, 224], False",
    "_upsample_bicubic2d_aa": f"{_PHOTOS}, [224, 224], False",
    "scaled_dot_product_attention": ", ".join(["t(n(1), 8, 512, 64) / 4"] * 3),
    "lstm": _LAYER.format("[t(1, 8, 128), t(1, 8, 128)]", 512) + ", False, False, False",
    "gru": _LAYER.format("t(1, 8, 128)", 384) + ", False, False, False",
    "rnn_tanh": _LAYER.format("t(1, 8, 128)", 128).replace("/ 9", "/ 40") + ", False, False, False",
    "rnn_relu": _LAYER.format("t(1, 8, 128)", 128).replace("/ 9", "/ 40") + ", False, False, False",
    "embedding": "t(50_000, 128), index(50_000, n(2048))",
    "embedding_bag": "t(100_000, 64), index(100_000, n(4096)), torch.arange(n(256)) * 16, False, "
    "0, False, None, False, None",
    "_embedding_bag": "t(100_000, 64), index(100_000, n(4096)), torch.arange(n(256)) * 16",
    "_embedding_bag_forward_only": "t(100_000, 64), index(100_000, n(4096)), "
    "torch.arange(n(256)) * 16, False, 1",
    "_embedding_bag_backward": f"t(n(256), 64), {_BAGS}, torch.full([n(256)], 16), "
    "index(1, n(256)), 10_000, False, 0, False, None",
    "_embedding_bag_per_sample_weights_backward": f"t(n(256), 64), t(10_000, 64), {_BAGS}, 0",
    **dict.fromkeys(["cdist", "_cdist_forward"], "t(n(256), 64), t(1024, 64), 2.0, None"),
    "_cdist_backward": "t(n(64), 256), t(n(64), 64), t(256, 64), 2.0, t(n(64), 256, low=1)",
    **dict.fromkeys(["pdist", "_pdist_forward"], "t(side(512), 64)"),
    "_pdist_backward": "t(side(128) * (side(128) - 1) // 2), t(side(128), 64), 2.0, "
    "t(side(128) * (side(128) - 1) // 2, low=1)",
    "ctc_loss": "t(200, n(8), 32).log_softmax(2), index(31, n(8), 40) + 1, "
    "200 - index(20, n(8)), 40 - index(9, n(8))",
    **dict.fromkeys(["erfinv", "special_erfinv"], "t(n(256), 1024, low=-1, high=1)"),
    "special_zeta": "t(n(256), 1024, low=1.5, high=9), t(n(256), 1024, low=0.5, high=9)",
    "special_ndtri": "t(n(256), 1024, low=0, high=1)",
    **dict.fromkeys(
        ["igamma", "igammac", "special_gammainc", "special_gammaincc"],
        "t(n(256), 1024, low=0, high=9), t(n(256), 1024, low=0, high=9)",
    ),
    "max_pool2d_with_indices_backward": f"t(n(2), 64, 28, 28), {_IMAGES}, [3, 3], [2, 2], [1, 1], "
    f"[1, 1], False, torch.ops.aten.max_pool2d_with_indices({_IMAGES}, 3, 2, 1)[1]",
    "avg_pool2d_backward": f"t(n(2), 64, 28, 28), {_IMAGES}, [2, 2], [2, 2], [0, 0], "
    "False, True, None",
    "grid_sampler_2d_backward": "t(n(1), 16, 128, 128), t(n(1), 16, 128, 128), "
    "t(n(1), 128, 128, 2, low=-1, high=1), 0, 0, False, [True, True]",
    "grid_sampler_3d_backward": "t(n(1), 8, 32, 32, 32), t(n(1), 8, 32, 32, 32), "
    "t(n(1), 32, 32, 32, 3, low=-1, high=1), 0, 0, False, [True, True]",
    "upsample_trilinear3d": "t(n(1), 8, 16, 16, 16), [32, 32, 32], False, None",
    "lstm_cell": "t(n(64), 256), [t(n(64), 256), t(n(64), 256)], "
    "t(1024, 256) / 16, t(1024, 256) / 16",
    **dict.fromkeys(
        [
            "dropout",
            "dropout_",
            "alpha_dropout",
            "alpha_dropout_",
            "feature_dropout",
            "feature_alpha_dropout",
        ],
        "t(n(16), 16, 1024), 0.25, True",
    ),
    **dict.fromkeys(
        [
            f"{name}_backward"
            for name in (
                "upsample_bilinear2d",
                "upsample_bicubic2d",
                "_upsample_bilinear2d_aa",
                "_upsample_bicubic2d_aa",
            )
        ],
        "t(n(1), 16, 128, 128), [128, 128], [n(1), 16, 64, 64], False",
    ),
    "native_group_norm_backward": f"{_IMAGES}, {_IMAGES}, t(n(2), 32), t(n(2), 32, low=1), t(64), "
    "n(2), 64, 56 * 56, 32, [True, True, True]",
    "repeat_interleave": "t(n(256), 256), 4, 1",
    "kron": "t(n(32), 32), t(16, 16)",
    **dict.fromkeys(["outer", "ger"], "t(n(256)), t(1024)"),
    "grouped_mm_fallback": "t(n(512), 256), t(8, 256, 256) / 16, "
    "(torch.arange(1, 9) * n(64)).int()",
    "topk": "t(n(5), 50_257), 50",
    "_int_mm": "index(256, n(256), 1024).char(), index(256, 1024, 1024).char()",
    **dict.fromkeys(["matmul", "linalg_matmul", "mm"], _PRODUCT),
    **dict.fromkeys(["linalg_solve", "linalg_solve_ex"], f"{_MATRIX}, t(side(160), 16)"),
    "linalg_lstsq": "t(side(640), side(64)), t(side(640), 4)",
    "linalg_solve_triangular": "definite(side(160)), t(side(160), side(160)), upper=False",
    **dict.fromkeys(["fft_fft", "fft_ifft"], f"{_SIGNALS} * (1 + 1j)"),
    **dict.fromkeys(["fft_rfft", "fft_ihfft"], _SIGNALS),
    **dict.fromkeys(["fft_irfft", "fft_hfft"], "t(n(256), 513) * (1 + 1j)"),
    **dict.fromkeys(["fft_fft2", "fft_ifft2"], "t(n(4), 256, 256) * (1 + 1j)"),
    **dict.fromkeys(["fft_rfft2", "fft_ihfft2"], "t(n(4), 256, 256)"),
    **dict.fromkeys(["fft_irfft2", "fft_hfft2"], "t(n(4), 256, 129) * (1 + 1j)"),
    "stft": "t(n(160_000)), 400, 160, window=t(400), return_complex=True",
    "istft": "t(257, n(500)) * (1 + 1j), 512, 128, window=t(512, low=1)",
}
# The work on a matrix grows faster than its elements, and so it usually has fewer.
_USUAL_MATRIX_ELEMENTS = 160 * 160
_MATRIX_FAMILIES = {"linear systems", "decompositions"}


class _Sized(Vocabulary):
    """Each size that a sample names becomes the one in `sizes`, if that has it."""

    def __init__(self, dtype: torch.dtype, scale: int, sizes: dict[int, int]) -> None:
        super().__init__(dtype, "bench")
        self.scale = scale
        self.sizes = sizes
        self.shapes: list[tuple[int, ...]] = []

    def names(self) -> dict[str, Any]:
        def resized(name: str) -> Any:
            def function(*numbers: int, **options: Any) -> Any:
                numbers = tuple(self.sizes.get(x, x) for x in numbers)
                shape = numbers[1:] if name in ("index", "places") else numbers
                self.shapes.append(shape + shape[-1:] if name in ("regular", "definite") else shape)
                if math.prod(self.shapes[-1]) > _MOST_ELEMENTS:
                    raise ValueError("too large")
                return getattr(self, name)(*numbers, **options)

            return function

        words = ["t", "nonzero", "distinct", "index", "places", "mask", "regular", "definite"]
        return {
            **super().names(),
            **{name: resized(name) for name in words},
            "edges": resized("t"),
            "n": lambda x: x * self.scale,
            "side": lambda x: round(x * math.sqrt(self.scale)),
        }


def _case(info: OperatorInfo, sample: str, words: _Sized) -> Case | None:
    op = overload_of(info.name)
    try:
        arguments = complete(op, sample, words, words.names()["t"])
    except (RuntimeError, ValueError, KeyError, IndexError):
        return None
    case = Case(info.name, sample, op, arguments)
    return case if case.tensors() and not _explodes(case) and runs_in_eager(case) else None


def _explodes(case: Case) -> bool:
    """Whether a result is far too large, as an outer product of two usual tensors is."""
    arguments = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), case.arguments)
    try:
        results = pytree.tree_leaves(case.function(**arguments))
    except Exception:
        return False
    return any(isinstance(x, torch.Tensor) and x.numel() > _MOST_ELEMENTS for x in results)


def _grown(info: OperatorInfo, sample: str, dtype: torch.dtype, scale: int) -> Iterator[Case]:
    """With all sizes grown alike, or else only those that can."""
    small = _Sized(dtype, scale, {})
    if _case(info, sample, small) is None or not small.shapes:
        return
    largest = max(small.shapes, key=math.prod)
    every = {size for shape in small.shapes for size in shape} - {0, 1}
    choices = [every, set(largest[:1]), set(largest[-1:]), set(largest[1:2])]
    elements = USUAL_ELEMENTS
    if info.family in _MATRIX_FAMILIES:
        choices.insert(0, every - {2})
        elements = _USUAL_MATRIX_ELEMENTS
    for chosen in choices:
        axes = sum(size in chosen - {0, 1} for size in largest)
        if axes and math.prod(largest):
            factor = (elements * scale / math.prod(largest)) ** (1 / axes)
            sizes = {size: round(size * factor) for size in chosen - {0, 1}}
            if info.family in _MATRIX_FAMILIES:
                # On several threads, eager's LU of a batch of large matrices can hang in MKL.
                sizes.setdefault(2, 1)
            if case := _case(info, sample, _Sized(dtype, scale, sizes)):
                yield case


def usual_call(info: OperatorInfo, dtype: torch.dtype, scale: int) -> Case | None:
    """None if eager takes no such call, or if the dtype has no part in it."""
    case = None
    if sample := USUAL_CALLS.get(info.name.split(".")[1]):
        case = _case(info, sample, _Sized(dtype, scale, {}))
    if sample and case is None and info.name.endswith(".vec"):
        case = _case(info, f"{sample}, None", _Sized(dtype, scale, {}))
    if not sample:
        case = next((x for y in samples_of(info) for x in _grown(info, y, dtype, scale)), None)
    own = {dtype, dtype.to_complex()} if dtype.is_floating_point else {dtype}
    if case is None or dtype == torch.float32:
        return case
    dtypes = {x.dtype for x in case.tensors()}
    has_floats = any(x.is_floating_point or x.is_complex for x in dtypes)
    return case if dtypes & own and has_floats == dtype.is_floating_point else None
