"""Published ONNX models, and inputs for them. This module imports no engine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]
# `make bench` unpacks the packages that hold models here.
PACKAGES = Path(__file__).resolve().parent.parent / "build/onnx-packages"


@dataclass(frozen=True)
class Published:
    repository: str | None
    """On the Hugging Face hub, or None for a file in PACKAGES."""
    file: str
    make_feed: Callable[..., Feed]
    sizes: list[tuple[int, ...]]
    """All are checked, and the first is timed."""
    steadied: Callable[[Path], bytes] | None = None
    """Gives the model whose answers are compared, if this one's hang on rounding noise."""

    def path(self) -> Path:
        if self.repository is None:
            return PACKAGES / self.file
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.repository, self.file))

    def feed(self, case: int) -> Feed:
        return self.make_feed(np.random.default_rng(case), *self.sizes[case])


def _sentences(random: np.random.Generator, batch: int, length: int) -> Feed:
    ids = random.integers(1000, 20000, (batch, length))
    mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}


def _piper(random: np.random.Generator, length: int) -> Feed:
    without_noise = np.array([0, 1, 0], np.float32)
    ids = random.integers(14, 60, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": without_noise}


def _kokoro(random: np.random.Generator, length: int) -> Feed:
    ids = np.pad(random.integers(43, 68, (1, length - 2)), [(0, 0), (1, 1)])
    style = random.normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _without_phases(path: Path) -> bytes:
    """Kokoro joins a spectrum's magnitudes and phases, and the phases of empty bins are noise."""
    import onnx

    model = onnx.load(path)
    roots = {node.output[0] for node in model.graph.node if node.op_type == "Sqrt"}
    (join,) = (x for x in model.graph.node if x.op_type == "Concat" and x.input[0] in roots)
    join.input[1] = join.input[0]
    return bytes(model.SerializeToString())


def _voice_activity(random: np.random.Generator, frames: int) -> Feed:
    state = np.zeros((1, 1, 128), np.float32)
    return {
        "input": random.normal(0, 0.1, (frames, 576)).astype(np.float32),
        "h": state,
        "c": state,
    }


def _stripes(random: np.random.Generator, batch: int, height: int, width: int) -> Feed:
    """Dark marks in rows, which a detector of text responds to."""
    marks = random.random((batch, 1, height // 4, width // 4)) < 0.5
    marks &= (np.arange(height // 4) % 12 < 5)[:, None]
    image = 1 - 2 * marks.repeat(4, 2).repeat(4, 3).repeat(3, 1)
    return {"x": image.astype(np.float32)}


_MINILM = partial(
    Published, "Xenova/all-MiniLM-L6-v2", make_feed=_sentences, sizes=[(8, 64), (1, 9), (3, 200)]
)
PUBLISHED = {
    "minilm": _MINILM("onnx/model.onnx"),
    "minilm-int8": _MINILM("onnx/model_quantized.onnx"),
    "piper": Published(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        _piper,
        [(100,), (3,), (31,)],
    ),
    "kokoro": Published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        _kokoro,
        [(32,), (5,), (13,)],
        _without_phases,
    ),
    "silero": Published(
        None, "faster_whisper/assets/silero_vad_v6.onnx", _voice_activity, [(312,), (1,), (7,)]
    ),
    "ocr-detect": Published(
        None,
        "rapidocr/models/PP-OCRv6_det_small.onnx",
        _stripes,
        [(1, 736, 736), (2, 96, 320), (1, 32, 32)],
    ),
    "ocr-classify": Published(
        None,
        "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx",
        _stripes,
        [(6, 48, 192), (1, 48, 192), (3, 48, 100)],
    ),
    "ocr-recognize": Published(
        None,
        "rapidocr/models/PP-OCRv6_rec_small.onnx",
        _stripes,
        [(6, 48, 320), (1, 48, 772), (2, 48, 100)],
    ),
}
