"""Small ONNX models, and ONNX Runtime as their oracle."""

import os

import numpy as np
import onnx
import onnx.parser

import wootz

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def parse(text, opset=18, **weights):
    """`text` is a graph in ONNX's textual syntax, and any functions."""
    opsets = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in weights.items()
    )
    return model


def build(text, opset=18, **weights):
    return parse(text, opset, **weights).SerializeToString()


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    # Without VNNI, ONNX Runtime's sums of two products saturate if both sides use every bit.
    low, high = (-64, 63) if limits.min else (0, limits.max)
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def reference(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def assert_same(actual, expected, tolerance=2e-5):
    for one, other in zip(actual, expected, strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        np.testing.assert_allclose(one.astype("f8"), other.astype("f8"), 2e-5, tolerance)


def assert_agrees(model, *calls, tolerance=2e-5):
    """One compilation serves all the calls, each a list of inputs. Gives the Model."""
    ours, theirs = wootz.load(model), reference(model)
    for inputs in calls:
        expected = theirs.run(
            None, {x.name: y for x, y in zip(theirs.get_inputs(), inputs, strict=True)}
        )
        actual = ours(*inputs)
        assert_same([actual] if len(expected) == 1 else actual, expected, tolerance)
    return ours
