"""Each way of installing gives a package that runs a model outside the checkout, with only NumPy.

`make test-install` runs these. They build everything again with the system's default compiler, so
`make test` leaves them out.
"""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
BASE_SYSTEM = re.compile(r"(ld-linux-x86-64|libc|libgcc_s|libm|libstdc\+\+|libz|libzstd)\.so\.\d+")
# A build folder inside the source gives each route the same relative paths, for ccache.
BUILD_SETTINGS = ["--config-settings", "build-dir=build/wheel"]
USE_FROM_PYTHON = """
import sys, numpy, wootz
wootz.load("model.pt2").save("model.wootz")
numpy.save(sys.argv[1], wootz.load("model.wootz")(numpy.load("x.npy")))
"""


def run(*command: str | Path, cwd: Path = ROOT, path: Path | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if path:
        environment["PATH"] = str(path)
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *BUILD_SETTINGS, "-w", folder, ROOT)
    (built,) = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def work(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with a model, its input and its answer."""
    folder = tmp_path_factory.mktemp("work")
    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.GELU()).requires_grad_(False)
    x = torch.randn(3, 8)
    torch.export.save(torch.export.export(module, (x,)), folder / "model.pt2")
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "expected.npy", module(x).numpy())
    return folder


@pytest.mark.parametrize("route", ["wheel", "folder", "git"])
def test_installed_package_runs_a_model(
    route: str, wheel: Path, work: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    source = {"wheel": wheel, "folder": ROOT, "git": f"git+file://{ROOT}"}[route]
    run(*pip, "install", *BUILD_SETTINGS, source)
    installed = {package["name"] for package in json.loads(run(*pip, "list", "--format=json"))}
    assert installed - {"pip", "setuptools"} == {"numpy", "wootz"}

    # With nothing else on the PATH, no C++ compiler can have a part in this.
    run("python", "-c", USE_FROM_PYTHON, tmp_path / "python.npy", cwd=work, path=programs)
    run(
        "wootz",
        "run",
        "model.pt2",
        "-i",
        "x.npy",
        "-o",
        tmp_path / "cli.npy",
        cwd=work,
        path=programs,
    )
    for answer in ("python.npy", "cli.npy"):
        np.testing.assert_allclose(
            np.load(tmp_path / answer), np.load(work / "expected.npy"), atol=1e-5
        )


def test_wheel_needs_only_the_base_system_and_hides_llvm(wheel: Path, tmp_path: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        assert {"wootz/py.typed", "wootz/_core.pyi"} <= set(archive.namelist())
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    binaries = [file for file in files if file.read_bytes().startswith(b"\x7fELF")]
    assert len(binaries) == 3
    for binary in binaries:
        needed = re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "--dynamic", binary))
        assert needed
        assert {name for name in needed if not BASE_SYSTEM.fullmatch(name)} <= {
            "libwootz_compiler.so"
        }
    library = tmp_path / "wootz/libwootz_compiler.so"
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert [symbol for symbol in exported if "wootz" not in symbol] == []
