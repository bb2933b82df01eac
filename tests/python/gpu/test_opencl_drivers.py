"""What other OpenCL drivers do and PoCL does not. Other processes run on an imitation of them."""

import re

import pytest

from tests.support.harness import ROOT, run_program, run_python

PRELUDE = """
import wootz
def take(mebibytes):
    return wootz.Buffer(wootz.DType.uint8, mebibytes << 20, "opencl")
def attempt(action):
    try:
        action()
    except wootz.Error as error:
        print(type(error).__name__, error)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    names = re.findall(r"\bX\((\w+)\)", (ROOT / "src/drivers/opencl/driver.h").read_text())
    stubs = [f"__attribute__((weak)) long cl{name}(void) {{ return 0; }}" for name in names]
    (folder / "rest.c").write_text("\n".join(stubs))
    sources = ROOT / "tests/gpu/strict_opencl.c", folder / "rest.c"
    built = run_program("cc", "-shared", "-fPIC", *sources, "-o", folder / "libOpenCL.so.1")
    assert built.returncode == 0, built.stderr

    def run(script, version="OpenCL 1.2 Strict"):
        variables = {"LD_LIBRARY_PATH": str(folder), "DEVICE_VERSION": version}
        return run_python("-c", PRELUDE + script, **variables).splitlines()

    return run


def test_a_device_of_several_types_is_listed_once(run):
    assert run("print(wootz.device_count('opencl'))") == ["1"]


def test_a_device_that_is_too_old_is_left_out(run):
    (refusal,) = run("attempt(lambda: wootz.Device('opencl'))", version="OpenCL 1.1 Mesa")
    assert "Strict has OpenCL 1.1 Mesa, and 1.2 or later is needed" in refusal


def test_memory_that_is_found_late_is_still_refused_at_once(run):
    script = """
take(64)
kept = [take(24), take(24)]
print(wootz.Device("opencl").driver_allocated_memory() >> 20)
attempt(lambda: take(64))
attempt(lambda: take(80))
"""
    held, too_much, too_large = run(script)
    assert held == "48"  # the cached block gave way
    assert "MemoryError opencl:0 is out of memory" in too_much
    assert "MemoryError" in too_large and f"at most {64 << 20} in one piece" in too_large
