"""Runs the device suite, the operators' tests and the models on each GPU of this machine."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import wootz

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(wootz.__file__).parents[2]


def real_gpus():
    """Every CUDA device, or else the OpenCL GPU that "auto" picks."""
    gpus = [device for device in wootz.devices() if device.kind == "cuda"]
    return gpus or [device for device in [wootz.Device("auto")] if not device.is_host]


def commands(gpu, on_stand_in):
    for name, tests in [("drivers", "*"), ("compiler", "*Gpu*")]:
        if (program := BUILD / f"tests/cpp/test_{name}").exists():
            yield [program, "--gtest_brief=1", f"--gtest_filter={tests}"]
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rs",
        "-o",
        f"pythonpath={BUILD}/python . examples",
    ]
    yield [*pytest, "tests/python/runtime", "tests/python/gpu/test_gpu_calls.py", "-k", str(gpu)]
    yield [*pytest, "tests/gpu", "--ignore", "tests/gpu/test_nvrtc.py"]
    yield [
        *pytest,
        "tests/python/operators/test_operators.py",
        "tests/python/compiler/test_random_graphs.py",
    ]
    if not on_stand_in:  # which would take hours
        yield [
            sys.executable,
            "-m",
            "tests.conformance",
            "--device",
            str(gpu),
            "--suites",
            "models",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="run CUDA's code with no GPU")
    on_stand_in = parser.parse_args().stand_in
    folder = str(BUILD / "tests/gpu/stand_in")
    if on_stand_in and os.environ.get("LD_LIBRARY_PATH") != folder:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_LIBRARY_PATH": folder})

    if not (gpus := real_gpus()):
        try:
            wootz.Device("cuda")
        except wootz.Error as error:
            print(f"Skipped: OpenCL has no GPU, and {error}")
        return 0
    failed = []
    for gpu in gpus:
        print(f"{gpu}: {gpu.name}", flush=True)
        environment = os.environ | {"WOOTZ_TEST_DEVICE": str(gpu)}
        for command in commands(gpu, on_stand_in):
            if subprocess.run(command, cwd=ROOT, env=environment).returncode != 0:
                failed.append(f"{gpu}: {' '.join(map(str, command))}")
    print(*(f"Failed on {line}" for line in failed), sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
