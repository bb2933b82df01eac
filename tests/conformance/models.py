"""Checks the benchmark's models, at their full size, against eager's answer."""

from __future__ import annotations

import numpy as np

import wootz
from bench import models
from bench.export import export_pt2
from bench.files import ModelFiles
from bench.goals import LEADS, TOLERANCE
from tests.conformance import ROOT
from tests.conformance.verdicts import Outcome
from tests.support.eager_oracle import device_under_test

MODELS = (*LEADS, "minilm_dynamic")


def check_model(name: str) -> Outcome:
    files = ModelFiles(ROOT / "build" / "models", name)
    if not files.facts.exists():
        files.folder.mkdir(parents=True, exist_ok=True)
        export_pt2(models.build(name), files)
    model = wootz.load(files.pt2, device=device_under_test())
    error = files.error_of(np.asarray(model(*files.load_inputs().values())))
    return Outcome("right" if error <= TOLERANCE else "wrong", f"an error of {error:.1e}")
