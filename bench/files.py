"""Where a model's exported files lie. This module does not import torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    name: str

    @property
    def pt2(self) -> Path:
        return self.folder / f"{self.name}.pt2"

    @property
    def onnx(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    @property
    def traced_onnx(self) -> Path:
        """From the older of PyTorch's two exporters."""
        return self.folder / f"{self.name}.traced.onnx"

    @property
    def inputs(self) -> Path:
        """The arguments by name, in order."""
        return self.folder / f"{self.name}.inputs.npz"

    @property
    def expected(self) -> Path:
        """The answer of eager PyTorch."""
        return self.folder / f"{self.name}.expected.npy"

    @property
    def facts(self) -> Path:
        """JSON with `flops` and `weight_bytes`. It is written last, to mark a finished export."""
        return self.folder / f"{self.name}.json"

    def load_inputs(self) -> dict[str, NDArray[Any]]:
        with np.load(self.inputs) as archive:
            return dict(archive)

    def load_facts(self) -> dict[str, int]:
        return dict(json.loads(self.facts.read_text()))

    def error_of(self, answer: NDArray[Any]) -> float:
        """The distance from eager's answer, relative to that answer's norm."""
        expected = np.load(self.expected).astype(np.float64)
        if answer.shape != expected.shape:
            raise ValueError(f"expected the shape {expected.shape}, got {answer.shape}")
        # Not numpy.linalg.norm, whose BLAS threads would go on spinning beside the engine's.
        return float(np.sqrt(np.square(answer - expected).sum() / np.square(expected).sum()))
