"""Starts jobs of two ranks."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.harness import ROOT, run_python, user_environment

TORCHRUN = ["-m", "torch.distributed.run"]
RANK_TESTS = ["-m", "pytest", "-qx", "-p", "no:cacheprovider", ROOT / "tests/distributed/ranks"]
EXAMPLE = ROOT / "examples/train_distributed.py"


def run_job(*arguments, cwd=ROOT):
    """What the ranks printed under `torchrun` on this host. They must succeed."""
    host = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "WOOTZ_NUM_THREADS": ""}
    return run_python(*TORCHRUN, *host, *arguments, cwd=cwd, **variables)


@contextmanager
def python_process(*arguments, prefix=(), **variables):
    """It runs beside the caller, and its errors go to its output."""
    environment = user_environment(OMP_NUM_THREADS="1", **variables)
    with subprocess.Popen(
        [str(word) for word in (*prefix, sys.executable, *arguments)],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def outputs_of(processes):
    """Waits for them all. Only a hang takes longer than the limit."""
    with ThreadPoolExecutor(len(processes)) as pool:
        return list(pool.map(lambda process: process.communicate(timeout=1800)[0], processes))
