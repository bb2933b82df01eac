"""The compiler and the Python package, built for AArch64 and run under an emulator."""

import subprocess

import numpy as np
import pytest
import torch

from tests.emulated.test_aarch64 import Templates
from tests.support.harness import ROOT, export_to
from tests.support.onnx_models import build, floats

BUILD, SYSTEM = ROOT / "build/aarch64-compiler", ROOT / "build/aarch64-root"
# qemu fails where the child of a process with threads starts one.
QUICK = {
    "base": "*",
    "target": "*",
    "parallel": "-*Fork*:*ManyThreads*",
    "graph": "*",
    "execute": "-*Fork*",
    "passes": "*",
    "compiler": "Templates.*:DotProducts.*",
}


def run(*command, cwd, **variables):
    variables |= {"PYTHONPATH": str(BUILD / "python"), "PATH": "/usr/bin:/bin"}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("layer", QUICK)
def test_the_layers_own_tests(layer, tmp_path):
    program, chosen = BUILD / f"tests/cpp/test_{layer}", f"--gtest_filter={QUICK[layer]}"
    run("qemu-aarch64", "-L", SYSTEM, program, chosen, "--gtest_brief=1", cwd=tmp_path)


@pytest.mark.parametrize(
    ("cpu", "target"), [("cortex-a53", "aarch64"), ("max", "aarch64+dotprod+i8mm+bf16")]
)
def test_python_compiles_and_runs_models(cpu, target, tmp_path):
    torch.manual_seed(0)
    module, x = Templates().requires_grad_(False), torch.randn(1, 64, 16, 16)
    export_to(tmp_path / "model.pt2", module, x)
    weight = floats(64, 40)
    text = "g (float[n, 64] x) => (float[n, 40] y) { y = MatMul(x, w) }"
    (tmp_path / "model.onnx").write_bytes(build(text, w=weight))
    np.save(tmp_path / "x.npy", x.numpy())
    script = """if True:
        import numpy as np, wootz
        x, model = np.load("x.npy"), wootz.load("model.pt2")
        print(model.target)
        rows = x.reshape(-1, 64)
        narrow = [wootz.load("model.onnx", precision=p)(rows) for p in ("int8", "bfloat16")]
        np.savez("results.npz", *model(x), *narrow)
    """
    assert run(SYSTEM / "python", "-c", script, cwd=tmp_path, QEMU_CPU=cpu).strip() == target
    with np.load(tmp_path / "results.npz") as results:
        *exact, in_bytes, in_halves = map(torch.from_numpy, results.values())
    torch.testing.assert_close(exact, list(module(x)))
    expected = x.reshape(-1, 64) @ torch.from_numpy(weight)
    for actual in (in_bytes, in_halves):
        assert 0 < (actual - expected).norm() / expected.norm() < 0.02
