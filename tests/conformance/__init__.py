"""Wootz against eager PyTorch, at length. `python -m tests.conformance --help` lists the flags."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "conformance"
