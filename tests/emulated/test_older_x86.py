"""A file saved on this CPU runs on older ones, each of which gets the best code that it can run."""

import json
import subprocess

import pytest

import wootz
from tests.emulated.emulator import Machine
from tests.python.compiler import test_architectures as architectures
from tests.support.harness import BUILD

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"]
BEST_LEVEL = {
    "qemu64": "x86-64",
    "Nehalem": "x86-64-v2",
    "SandyBridge": "x86-64-v2",  # AVX, but not AVX2
    "Haswell,-xsave": "x86-64-v2",  # as under an OS that does not save the AVX registers
    "Haswell": "x86-64-v3",
}


def emulator(cpu):
    return ["qemu-x86_64", "-cpu", cpu]


@pytest.fixture(scope="module", params=["bert", "resnet"])
def saved(request, tmp_path_factory):
    """A model, its inputs, and a folder of files that were saved with different targets."""
    model, inputs = architectures.build(request.param)
    compiled, folder = wootz.compile(model, (), inputs), tmp_path_factory.mktemp("saved")
    for name, targets in {"default": None, "every": LEVELS, "newest": LEVELS[2:]}.items():
        compiled.save(folder / f"{name}.wootz", targets=targets)
    return model, inputs, folder


@pytest.mark.parametrize("cpu", BEST_LEVEL)
@pytest.mark.parametrize("name", ["default", "every"])
def test_it_agrees_with_eager(cpu, name, saved, x86_runner):
    model, inputs, folder = saved
    machine = Machine(emulator(cpu), x86_runner, BEST_LEVEL[cpu])
    file = folder / f"{name}.wootz"
    architectures.assert_agrees(lambda **inputs: machine.run(file, inputs), model, inputs)


@pytest.mark.parametrize("cpu", BEST_LEVEL)
def test_the_best_target_is_chosen(cpu, saved):
    command = [BUILD / "wootz", "bench", saved[2] / "every.wootz", "--seconds", "0", "--json"]
    report = subprocess.run(emulator(cpu) + command, capture_output=True, check=True).stdout
    assert json.loads(report)["target"] == BEST_LEVEL[cpu]


@pytest.mark.parametrize(
    ("cpu", "missing"), [("Nehalem", "AVX2, FMA"), ("Haswell,-xsave", "OS support for AVX")]
)
def test_code_that_is_too_new_is_refused_by_name(cpu, missing, saved, x86_runner):
    _, inputs, folder = saved
    with pytest.raises(RuntimeError, match=f"status 1: (?s:.*){missing}"):
        Machine(emulator(cpu), x86_runner, BEST_LEVEL[cpu]).run(folder / "newest.wootz", inputs)
