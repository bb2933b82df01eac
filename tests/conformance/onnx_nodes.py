"""The node tests that the `onnx` package generates."""

from __future__ import annotations

import fnmatch
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import wootz
from tests.conformance import FOLDER
from tests.conformance.samples import write_whole
from tests.conformance.verdicts import Outcome, one_line, verdict_on
from tests.support.onnx_models import reference

# ONNX does not say how these draw, so only their types and shapes are compared.
RANDOM = ("test_bernoulli", "test_training_dropout", "test_random")
# These are compared with ONNX Runtime, at their own tolerances.
DISPUTED = (
    # They expect a result finer than their graphs give in their type.
    "test_logsoftmax_small_log_probability_float[36]*_expanded",
    "test_logsoftmax_small_log_probability_float[36]*_expanded_ver18",
    # Its divisor counts more than the padding, unlike ONNX Runtime's and PyTorch's.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # One step of float16 is more than its tolerance, and ours lies a step from what it expects.
    "test_attention_4d_causal_fp16_expanded",
)


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


def cases() -> list[Case]:
    """Generating them takes a minute, so they are kept."""
    path = FOLDER / f"onnx-{onnx.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        found = [
            Case(x.name, x.model.SerializeToString(), x.data_sets, x.rtol, x.atol)
            for x in collect_testcases()
        ]
        write_whole(path, pickle.dumps(found))
    return pickle.loads(path.read_bytes())


def assert_agrees(actual: Any, expected: Any, case: Case) -> None:
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{len(actual)} results for {len(expected)}"
        for one, other in zip(actual, expected, strict=True):
            assert_agrees(one, other, case)
        return
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"got {actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    )
    if case.name.startswith(RANDOM) and "zero_ratio" not in case.name:
        return
    if "float" in expected.dtype.name:
        # ONNX's own runner allows bfloat16 this much.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol, case.atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def check_case(case: Case) -> Outcome:
    try:
        model = wootz.onnx.backend.prepare(onnx.load_from_string(case.model), threads=1)
        for inputs, expected in case.data_sets:
            if any(fnmatch.fnmatchcase(case.name, x) for x in DISPUTED):
                peer = reference(case.model)
                names = [x.name for x in peer.get_inputs()]
                expected = peer.run(None, dict(zip(names, inputs, strict=True)))
            assert_agrees(model.run(inputs), expected, case)
    except (AssertionError, wootz.Error) as error:
        return Outcome(verdict_on(error), one_line(error))
    return Outcome("right")
