"""The examples in the documentation run, and its tables of options are complete."""

import re

import pytest

import wootz
from tests.support.harness import ROOT, blocks, run_program, run_python


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/precision.md",
        "docs/cli.md",
        "docs/buffers.md",
        "docs/devices.md",
        "docs/gpu.md",
        "docs/onnx.md",
        "docs/serving.md",
        "docs/signals-and-control-flow.md",
        "docs/sparse.md",
        "docs/testing.md",
        "docs/torch-compile.md",
        "docs/transformers.md",
    ],
)
def test_examples_run(page, tmp_path):
    """A page's Python runs as one script, and then each of its `wootz` commands does."""
    examples = blocks(page, "python")
    assert examples
    run_python("-c", "\n".join(examples), cwd=tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        if re.match(r"(\w+=\S+ )*wootz ", line):
            result = run_program("sh", "-c", line, cwd=tmp_path)
            assert result.returncode == 0, f"{line}\n{result.stderr}"


def test_every_option_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in wootz._core.option_help():
        assert f"`{name}`" in page
        assert f"{name}: " in wootz.load.__doc__


@pytest.mark.parametrize(
    "command", ["compile", "chat", "run", "bench", "inspect", "devices", "ops"]
)
def test_every_flag_is_documented(command):
    flags = set(re.findall(r"--[a-z-]+", run_program("wootz", command, "--help").stdout))
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))
