"""Programs written for ONNX Runtime give the same results after `replace_onnxruntime()`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np


def results_of(program):
    for engine in ("wootz", "onnxruntime"):
        command = [sys.executable, Path(__file__).with_name("programs.py"), engine, program]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        yield json.loads(output.splitlines()[-1])


def test_fastembed():
    np.testing.assert_allclose(*results_of("embed"), atol=1e-5)


def test_piper():
    np.testing.assert_allclose(*results_of("speak"), atol=1e-2)


def test_rapidocr():
    ours, theirs = results_of("read")
    assert ours == theirs == ["The finest steel", "was made in 1795"]
