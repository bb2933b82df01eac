"""Holds what Wootz refuses of a suite to the list beside this file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tests.conformance.verdicts import Outcome

LISTS = {"opinfo": "refused.txt", "onnx": "refused_onnx.txt"}


def departures(outcomes: Mapping[str, Outcome], is_whole: bool, suite: str = "opinfo") -> list[str]:
    """How the outcomes differ from the list. A listed entry may be right on some of its samples,
    or in another dtype, so that counts only if the run `is_whole`."""
    path = Path(__file__).with_name(LISTS[suite])
    listed = {line for line in path.read_text().splitlines() if not line.startswith("#")}
    found = []
    for name, outcome in sorted(outcomes.items()):
        if outcome.verdict == "refused" and name not in listed:
            found.append(f"refused, but not in {path.name}: {name}: {outcome.reason[:600]}")
        elif outcome.verdict == "right" and name in listed and is_whole:
            found.append(f"right, so take it out of {path.name}: {name}")
    return found
