"""What a server relies on: many callers, forked workers, and weights that processes share."""

import json
import re

import pytest
import torch
from torch.export import Dim

import wootz
from tests.support.harness import BUILD, Accumulator, Function, export_to, run_program, run_python

WIDTH = 1024
WEIGHT_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    torch.manual_seed(0)
    module = torch.nn.Linear(WIDTH, WIDTH).requires_grad_(False)
    model = wootz.compile(module, (torch.randn(2, WIDTH),), dynamic_shapes=[{0: Dim("n", max=3)}])
    path = tmp_path_factory.mktemp("serving") / "model.wootz"
    model.save(path, targets=["native"])
    return path


def test_sixteen_callers_get_right_answers_amid_bad_inputs(file):
    result = run_program(BUILD / "bench/server", file, 250, 0.01, WOOTZ_NUM_THREADS="3")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (report["callers"], report["wrong"]) == (16, 0)


FORK_AMID_CALLS = """
import os, signal, sys, threading
import numpy as np
import wootz

model, x = wootz.load(sys.argv[1], threads=2), np.ones((3, 1024), np.float32)
expected, stop = model(x), threading.Event()

def keep_calling():
    while not stop.is_set():
        model(x)

for _ in range(3):
    threading.Thread(target=keep_calling).start()
for _ in range(5):
    if os.fork() == 0:
        signal.alarm(60)
        answers = model(x), wootz.load(sys.argv[1], threads=3)(x)
        os._exit(0 if all(np.array_equal(y, expected) for y in answers) else 1)
    print(os.wait()[1], flush=True)
stop.set()
"""


def test_a_child_forked_amid_calls_runs_and_loads_models(file):
    assert run_python("-c", FORK_AMID_CALLS, file).split() == ["0"] * 5


@torch.library.custom_op("test_serving::pause", mutates_args=())
def pause(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


pause.register_fake(torch.empty_like)

FORK_AMID_A_WRITE = """
import os, sys, threading
import numpy as np
import wootz

parent, entered, forked = os.getpid(), threading.Event(), threading.Event()

def pause(x):
    if os.getpid() == parent:
        entered.set()
        forked.wait()
    return x

wootz.register_op("test_serving::pause(Tensor x) -> Tensor", pause)
model, x = wootz.load(sys.argv[1]), np.ones(4, np.float32)
threading.Thread(target=model, args=(x,)).start()
entered.wait()
if os.fork() == 0:
    try:
        model(x)
    except RuntimeError as error:
        print("reset()" in str(error))
    model.reset()
    print(model(x)[0], flush=True)
    os._exit(0)
forked.set()
os.wait()
"""


def test_state_that_a_fork_cut_off_is_refused_until_it_is_reset(tmp_path):
    module = torch.nn.Sequential(Accumulator(), Function(lambda x: pause(x)))
    path = export_to(tmp_path / "m.pt2", module, torch.ones(4))
    assert run_python("-c", FORK_AMID_A_WRITE, path).split() == ["True", "22.0"]


REPORT_MAPPINGS = """
import sys
import numpy as np
import wootz

model = wootz.load(sys.argv[1], mmap=True)
model(np.ones((1, 1024), np.float32))
print(open("/proc/self/smaps").read())
print("held", wootz.CPU().driver_allocated_memory())
"""


def test_processes_share_mapped_weights(file):
    model = wootz.load(file, mmap=True)
    model(torch.ones(1, WIDTH))
    report = run_python("-c", REPORT_MAPPINGS, file)
    mapping = report.partition(str(file))[2].partition("VmFlags")[0]
    shared_kib = sum(map(int, re.findall(r"Shared_(?:Clean|Dirty): +(\d+)", mapping)))
    assert shared_kib * 1024 >= WEIGHT_BYTES
    assert int(report.split()[-1]) < WEIGHT_BYTES / 4
