"""`make test-emulated` builds the libraries that these tests run."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

from emulator import Machine, build_runner

from harness import BUILD, ROOT


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    """The first 64-bit ARM core, which has nothing beyond ARMv8.0."""
    folder = tmp_path_factory.mktemp("aarch64")
    runner = build_runner(folder, ROOT / "build/aarch64", "--target=aarch64-linux-gnu")
    emulator = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]
    return Machine(emulator, runner, "aarch64")


@pytest.fixture(scope="session")
def x86_runner(tmp_path_factory):
    return build_runner(tmp_path_factory.mktemp("x86-64"), BUILD)
