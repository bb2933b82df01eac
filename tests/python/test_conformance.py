"""A quick share of `make conformance`, and that its verdicts can be bad ones."""

import os
import signal
from pathlib import Path

import pytest
import torch

import wootz
from tests.conformance.opinfo import check_entry
from tests.conformance.samples import entries
from tests.conformance.verdicts import Outcome
from tests.conformance.workers import run_apart


def test_a_share_of_opinfo_is_right(tmp_path: Path) -> None:
    names = list(entries(torch.float32))[::24]
    outcomes = {name: check_entry(name, torch.float32, tmp_path, most=3) for name in names}
    assert {name: x.reason for name, x in outcomes.items() if x.verdict == "wrong"} == {}
    assert sum(x.verdict == "right" for x in outcomes.values()) >= 0.8 * len(names)


def test_a_refusal_names_the_operator(tmp_path: Path) -> None:
    outcome = check_entry("linalg.eigvalsh", torch.float32, tmp_path, most=2)
    assert outcome.verdict == "refused"
    assert "aten.linalg_eigvalsh" in outcome.reason


@pytest.mark.parametrize(("name", "factor"), [("exp", 1.001), ("bernoulli", 2)])
def test_a_wrong_answer_is_found(
    name: str, factor: float, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    assert check_entry(name, torch.float32, tmp_path).verdict == "right"
    load = wootz.load

    def load_wrongly(archive, **options):
        model = load(archive, **options)
        return lambda inputs: [[x * factor for x in results] for results in model(inputs)]

    monkeypatch.setattr(wootz, "load", load_wrongly)
    assert check_entry(name, torch.float32, tmp_path).verdict == "wrong"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_crash_or_a_hang_costs_only_its_task() -> None:
    tasks = [
        ("dies", lambda: os.kill(os.getpid(), signal.SIGKILL)),
        ("ends", lambda: Outcome("right")),
    ]
    assert dict(run_apart(tasks, jobs=2, timeout=600)) == {
        "dies": Outcome("crashed", "the process ended with SIGKILL"),
        "ends": Outcome("right"),
    }
    assert dict(run_apart([("hangs", signal.pause)], jobs=1, timeout=0.1)) == {
        "hangs": Outcome("crashed", "no answer in 0.1 s")
    }
