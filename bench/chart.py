"""Draws how many times faster than each peer Wootz is."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from bench.goals import NETWORKS, Results, speedups

NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "inductor": "Inductor"}


def draw(results: Results, title: str, path: Path) -> None:
    models = [model for model in NETWORKS if model in results]
    peers = {name: ratios for name in NAMES if (ratios := speedups(results, name))}
    plt.switch_backend("svg")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wootz", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    width = 0.84 / len(peers)
    for i, (name, ratios) in enumerate(peers.items()):
        places = np.arange(len(models)) + (i - (len(peers) - 1) / 2) * width
        bars = axes.bar(places, [ratios.get(x, np.nan) for x in models], width, label=NAMES[name])
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(models)), models)
    axes.set_ylabel("how many times faster Wootz is")
    axes.set_title(title, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(peers), loc="upper center")
    axes.margins(y=0.2)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
