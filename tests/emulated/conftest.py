"""`make test-emulated` builds the libraries that these tests run."""

import pytest

from tests.emulated.emulator import Machine, build_runner
from tests.support.harness import BUILD, ROOT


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
