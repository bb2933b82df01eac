"""A model that was left in training mode gets a warning, by whichever route it comes."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import wootz
from tests.support.harness import Function, export_to, run_program

X = torch.zeros(2, 8, 4)
NOTICE = "is in training mode, so aten.dropout.default in '1' will act as in training"


def after_identity(layer):
    return nn.Sequential(nn.Identity(), layer)


def notices_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    found = [warning for warning in caught if "call .eval()" in str(warning.message)]
    assert all(warning.filename == __file__ for warning in found)
    return [str(warning.message) for warning in found]


def attend(x):
    return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


def drop_in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: functional.dropout(x), lambda x: x + 1, (x,))


@pytest.mark.parametrize(
    ("layer", "operator"),
    [
        (nn.Dropout(0.5), "aten.dropout.default in '1'"),
        (nn.BatchNorm1d(8), "aten.batch_norm.default in '1'"),
        (nn.InstanceNorm1d(8, track_running_stats=True), "aten.instance_norm.default in '1'"),
        (nn.RReLU(), "aten.rrelu.default in '1'"),
        (Function(attend), "aten.scaled_dot_product_attention.default in '1'"),
        (Function(drop_in_a_branch), "aten.dropout.default"),
        (nn.Dropout(0.5).eval(), None),
        (nn.Dropout(0.0), None),
        (nn.BatchNorm1d(8).eval(), None),
        (nn.BatchNorm1d(8, track_running_stats=False).eval(), None),
        (nn.InstanceNorm1d(8), None),
        (nn.LSTM(4, 4), None),
    ],
)
def test_warning_comes_where_the_mode_changes_the_answers(layer, operator):
    program = torch.export.export(after_identity(layer), (X,))
    notices = notices_of(lambda: wootz.compile(program))
    assert [operator in notice for notice in notices] == [True] * (operator is not None)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(8)])
def test_decomposed_export_is_noticed(layer):
    program = torch.export.export(layer, (X,)).run_decompositions()
    assert len(notices_of(lambda: wootz.compile(program))) == 1


def test_dropout_that_a_module_keeps_in_eval_mode_is_meant():
    sampler = after_identity(Function(lambda x: functional.dropout(x, training=True))).eval()
    assert notices_of(lambda: wootz.compile(sampler, (X,))) == []


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return export_to(tmp_path_factory.mktemp("mode") / "m.pt2", after_identity(nn.Dropout()), X)


def test_every_route_in_python_warns_once(archive):
    module = after_identity(nn.Dropout())
    for call in (
        lambda: wootz.compile(module, (X,)),
        lambda: wootz.compile({"a": nn.ReLU(), "b": module}, {"a": (X,), "b": (X,)}),
        lambda: wootz.load(archive),
        lambda: wootz.load(archive.read_bytes()),
    ):
        (notice,) = notices_of(call)
        assert NOTICE in notice


def test_warning_may_be_made_an_error(archive):
    with warnings.catch_warnings(), pytest.raises(UserWarning, match=NOTICE):
        warnings.simplefilter("error")
        wootz.load(archive)


@pytest.mark.parametrize(
    "line", ["bench --seconds 0", "inspect", "compile -o m.wootz --target x86-64 --target opencl"]
)
def test_every_command_warns_once(archive, line):
    result = run_program("wootz", *line.split(), archive.name, cwd=archive.parent)
    assert (result.returncode, result.stderr.count(f"wootz: warning: m.pt2 {NOTICE}")) == (0, 1)
