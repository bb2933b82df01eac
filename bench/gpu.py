"""Measures models on the first CUDA device, beside eager PyTorch and Inductor, in float32.

Inputs and answers stay on the GPU, and each call is waited for. `inductor_graphs` is Inductor with
CUDA graphs. The peers need a CUDA build of PyTorch. This has not yet been run on a GPU.
"""

import argparse
import sys

import wootz
from bench import goals, report
from bench.measure import Contender, add_settings, compare, settings_from
from bench.networks import export_missing

MODELS = goals.SMALL_MODELS + goals.NETWORKS
PEERS = ["eager", "inductor", "inductor_graphs"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="default: the usual nine")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    add_settings(parser, rounds=5)
    arguments = parser.parse_args()
    settings = settings_from(arguments)
    try:
        print(wootz.Device("cuda").name)
    except wootz.Error as error:
        sys.exit(str(error))

    export_missing(arguments.models, settings.folder, onnx=False)
    engines = ["wootz", *arguments.peers]
    results = {
        model: compare({name: Contender(f"{name}_cuda", model) for name in engines}, settings)
        for model in arguments.models
    }
    leads = goals.speedups(results, *arguments.peers)
    report.print_leads("On the GPU", results, engines, leads)
    outcomes = [
        goals.at_least(f"{name}: against the fastest peer", x, 1) for name, x in leads.items()
    ]
    answers = {model: row.get("wootz") for model, row in results.items()}
    return report.conclude([goals.agreement("answers", answers), *outcomes])


if __name__ == "__main__":
    sys.exit(main())
