"""Wootz against itself: what each optimisation gains, and what autotuning would add."""

from collections import defaultdict
from collections.abc import Iterator

from bench import report
from bench.files import ModelFiles
from bench.goals import NETWORKS, Goal, agreement, at_least, at_most
from bench.measure import Contender, Result, Settings, compare, measure_machine

SHOWN_BY = {
    "fusion": "chain",
    "epilogues": "mobilenet",
    "layouts": "mobilenet",
    "in_place": "resnet50",
    "side_stores": "llama",
    "join_launches": "resnet50",
    "narrow_indices": "deberta",
    "fold_constants": "minilm",
    "pack_operands": "minilm",
    "recognize_attention": "deberta",
    "fold_into_convolutions": "resnet50",
    "fold_into_matmuls": "convnext",
    "batch_siblings": "ranker",
    "merge_matmuls": "minilm",
    "sum_matmuls": "resnet50",
    "tile_chains": "mobilenet_batch8",
    "winograd": "resnet50",
}
"""For each optimisation, a model that it applies to."""
THIN_MODEL = "llama_token"
MODELS = sorted({*SHOWN_BY.values(), THIN_MODEL})


def check_gains(settings: Settings) -> Iterator[Goal]:
    contenders: dict[str, dict[str, Contender]] = defaultdict(dict)
    for name, model in SHOWN_BY.items():
        contenders[model]["all"] = Contender("wootz", model)
        contenders[model][name] = Contender("wootz", model, {"WOOTZ_DISABLE": name})
    results = {model: compare(each, settings) for model, each in contenders.items()}
    rows = [["optimisation", "model", "time without it"]]
    for name, model in SHOWN_BY.items():
        rows.append([name, model, f"{_ratio(results[model], name, 'all'):.2f}x"])
    report.print_table("What each optimisation gains", rows)
    without = {name: results[model].get(name) for name, model in SHOWN_BY.items()}
    yield agreement("largest error against eager, with an optimisation off", without)

    # One token reads each weight once, and of its embeddings next to nothing.
    thin = compare({"wootz": Contender("wootz", THIN_MODEL)}, settings)["wootz"]
    flops = ModelFiles(settings.folder, THIN_MODEL).load_facts()["flops"]
    share = (
        2 * flops / (thin.seconds or 0) / 1e9 / measure_machine(settings)["gigabytes_per_second"]
    )
    yield at_least("one token of llama, weights read over the bandwidth from DRAM", share, 0.8)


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
