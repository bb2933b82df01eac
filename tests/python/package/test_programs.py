"""The demo and the benchmark, run as their make targets run them."""

import json
import re

import pytest

from tests.support.harness import BUILD, run_python

DEMO = "examples/rank_sentences.py"


def ranking(output):
    return re.findall(r"^ *-?\d\.\d{3}  (.+)$", output, re.MULTILINE)


def test_demo_ranks_with_the_pretrained_model():
    output = run_python(DEMO, "Where can I buy bread?")
    if "cannot be downloaded" in output:
        pytest.skip("the pretrained model cannot be downloaded")
    assert ranking(output)[0].startswith("The bakery")
    assert "Relative difference from PyTorch" in output


def test_demo_says_when_its_weights_are_random(tmp_path):
    output = run_python(DEMO, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert "random weights" in output
    assert len(ranking(output)) == 6


def test_benchmark_exports_measures_and_checks_answers(tmp_path):
    flags = ["--models=ranker", "--engines=wootz", "--checks=lanes", "--rounds=1", "--seconds=0.01"]
    figures = tmp_path / "figures.json"
    output = run_python(
        "-m", "bench.networks", *flags, "--files", tmp_path, "--build", BUILD, "--json", figures
    )
    goals = json.loads(figures.read_text())["goals"]
    assert [goal["met"] for goal in goals] == [True] * 4
    assert all(goal["what"] in output for goal in goals)
