"""The examples in the documentation run, and its tables of options are complete."""

import re
import wave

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
        "docs/optimize.md",
        "docs/serving.md",
        "docs/signals-and-control-flow.md",
        "docs/sparse.md",
        "docs/testing.md",
        "docs/torch-compile.md",
        "docs/transformers.md",
        pytest.param("docs/embeddings.md", marks=pytest.mark.slow),
        pytest.param("docs/pipelines.md", marks=pytest.mark.slow),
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


@pytest.mark.slow
def test_the_guide_to_speech(tmp_path):
    from bench.library_jobs import speech

    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes((speech("The river is cold in the winter.") * 32767).astype("<i2"))
    script = ["import warnings; warnings.filterwarnings('error', 'Wootz')"]
    printed = run_python("-c", "\n".join(script + blocks("docs/speech.md", "python")), cwd=tmp_path)
    assert "cold in the winter" in printed


def test_every_option_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in wootz._core.option_help():
        assert f"`{name}`" in page
        assert f"{name}: " in wootz.load.__doc__


@pytest.mark.parametrize(
    "command", ["compile", "chat", "serve", "run", "bench", "inspect", "devices", "ops"]
)
def test_every_flag_is_documented(command):
    flags = set(re.findall(r"--[a-z-]+", run_program("wootz", command, "--help").stdout))
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))
