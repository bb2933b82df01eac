"""Wootz against eager PyTorch, at length. `python -m tests.conformance --help` lists the flags."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "conformance"

# The same places that pytest searches: the build under test, and the tests' own helpers.
sys.path += [str(ROOT / "build" / "dev" / "python"), str(ROOT / "tests" / "python")]
