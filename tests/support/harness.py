"""Small models, and ways to run Wootz in another process."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import wootz

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = Path(wootz.__file__).parent.parent
BUILD = PACKAGES.parent


class Function(torch.nn.Module):
    """A module that takes the function's own arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


class Accumulator(torch.nn.Module):
    """Adds each input to a buffer, and gives twice the total."""

    total: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.full((4,), 10.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.total.add_(x) * 2


def perceptron() -> torch.nn.Module:
    """Takes [batch, 8] and gives [batch, 4]."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4)]
    return torch.nn.Sequential(*layers).requires_grad_(False)


def export_to(path: Path, module: torch.nn.Module, *args: Any, **settings: Any) -> Path:
    torch.export.save(torch.export.export(module, args, **settings), path)
    return path


def blocks(page: str, language: str) -> list[str]:
    """The examples in a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def user_environment(**variables: str) -> dict[str, str]:
    """`wootz` and `import wootz` are the build under test in it, and `python3` is this one."""
    path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])
    packages = os.pathsep.join([str(PACKAGES), str(ROOT)])  # and `tests.support`
    return os.environ | {"PATH": path, "PYTHONPATH": packages} | variables


def run_program(
    *command: object, cwd: Path = ROOT, **variables: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=user_environment(**variables),
        capture_output=True,
        text=True,
    )


def run_python(*arguments: object, cwd: Path = ROOT, **variables: str) -> str:
    """What a Python process printed. It must succeed."""
    result = run_program(sys.executable, *arguments, cwd=cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


_PEAK_GROWTH = """
import re, sys, wootz
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
loaded = getattr(wootz, sys.argv[1])(sys.argv[2])
print(peak() - before)
"""


def peak_growth(function: str, path: Path) -> int:
    """The bytes by which `wootz.<function>(path)` raises the peak memory of a new process."""
    return int(run_python("-c", _PEAK_GROWTH, function, path))
