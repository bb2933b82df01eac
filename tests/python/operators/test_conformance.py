"""A quick share of `make conformance`, and that its verdicts can be bad ones."""

import os
import signal
from pathlib import Path

import pytest
import torch

import wootz
from tests.conformance.opinfo import check_entry
from tests.conformance.refusals import departures
from tests.conformance.samples import entries
from tests.conformance.verdicts import Outcome, assert_agrees, verdict_on
from tests.conformance.workers import run_apart
from tests.support.harness import Function
from wootz._backend import assembly
from wootz._backend.partition import Partition


def test_a_share_of_opinfo_is_right(tmp_path: Path) -> None:
    names = list(entries(torch.float32))[::24]
    outcomes = {name: check_entry(name, torch.float32, tmp_path, most=3) for name in names}
    assert {name: x.reason for name, x in outcomes.items() if x.verdict == "wrong"} == {}
    assert departures(outcomes, is_whole=False) == []


def test_the_refusals_are_those_of_the_list() -> None:
    assert departures({"to_sparse": Outcome("refused"), "exp": Outcome("right")}, True) == []
    (newly_refused,) = departures({"exp": Outcome("refused", "why")}, is_whole=False)
    assert newly_refused.endswith("exp: why")
    (outdated,) = departures({"to_sparse": Outcome("right")}, is_whole=True)
    assert outdated.endswith("to_sparse")


def test_eagers_error_in_one_element_excuses_no_other() -> None:
    exact, eagers = torch.tensor([100.0, 1.0]).double(), torch.tensor([100.1, 1.0])
    assert_agrees(torch.tensor([99.85, 1.0]), eagers, lambda: exact)
    with pytest.raises(AssertionError):
        assert_agrees(torch.tensor([100.1, 1.01]), eagers, lambda: exact, lambda: eagers - exact)


@pytest.mark.parametrize("lie", [lambda x: x.double(), lambda x: x[1:]], ids=["dtype", "shape"])
def test_a_result_of_another_type_is_wrong_and_no_fallback(lie, monkeypatch) -> None:
    """PyTorch's record is changed, which to Wootz is the same as a faulty lowering."""

    def mislabel(graph: torch.fx.Graph) -> None:
        (node,) = graph.find_nodes(op="call_function", target=torch.ops.aten.exp.default)
        node.meta["val"] = lie(node.meta["val"])

    def partition_of(module):
        mislabel(module.graph)
        return Partition(module)

    x = torch.randn(4)
    program = torch.export.export(Function(lambda x: x.exp()), (x,))
    mislabel(program.graph)
    with pytest.raises(wootz.Error, match=r"aten\.exp\.default should be") as caught:
        wootz.compile(program)
    assert verdict_on(caught.value) == "wrong"

    monkeypatch.setattr(assembly, "Partition", partition_of)
    torch.compiler.reset()
    with pytest.raises(wootz.Error, match=r"aten\.exp\.default should be") as caught:
        torch.compile(lambda x: x.exp(), backend="wootz")(x)
    assert verdict_on(caught.value) == "wrong"


def test_a_refusal_names_the_operator(tmp_path: Path) -> None:
    outcome = check_entry("to_sparse", torch.float32, tmp_path, most=2)
    assert outcome.verdict == "refused"
    assert "to_sparse" in outcome.reason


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
