"""Holds the OpInfo entries that Wootz refuses to the list in refused.txt."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tests.conformance.verdicts import Outcome

LIST = Path(__file__).with_name("refused.txt")


def departures(outcomes: Mapping[str, Outcome], is_whole: bool) -> list[str]:
    """How the outcomes differ from the list. A listed entry may be right on some of its samples,
    or in another dtype, so that counts only if the run `is_whole`."""
    listed = {line for line in LIST.read_text().splitlines() if not line.startswith("#")}
    found = []
    for name, outcome in sorted(outcomes.items()):
        if outcome.verdict == "refused" and name not in listed:
            found.append(f"refused, but not in {LIST.name}: {name}: {outcome.reason[:600]}")
        elif outcome.verdict == "right" and name in listed and is_whole:
            found.append(f"right, so take it out of {LIST.name}: {name}")
    return found
