"""What autotuning would add to the cost models' choices."""

from collections.abc import Iterator

from bench import report
from bench.goals import NETWORKS, Goal, agreement, at_most
from bench.measure import Contender, Result, Settings, compare


def check_autotune(settings: Settings) -> Iterator[Goal]:
    results = {
        model: compare({x: Contender(x, model) for x in ("wootz", "autotuned")}, settings)
        for model in NETWORKS
    }
    ratios = {model: _ratio(each, "wootz", "autotuned") for model, each in results.items()}
    rows = [["model", "untuned over tuned", "seconds to tune"]]
    for model, each in results.items():
        rows.append([model, f"{ratios[model]:.2f}x", f"{each['autotuned'].first_call_seconds:.1f}"])
    report.print_table("What autotuning gains", rows)
    tuned = {model: each.get("autotuned") for model, each in results.items()}
    yield agreement("largest error against eager, autotuned", tuned)
    worst = max(ratios, key=ratios.__getitem__)
    yield at_most(f"time untuned over tuned, the worst network ({worst})", ratios[worst], 1.05, "x")


def _ratio(results: dict[str, Result], over: str, under: str) -> float:
    """NaN if either failed."""
    a, b = (results[x].seconds if x in results else None for x in (over, under))
    return a / b if a and b else float("nan")
