"""Settings of a locked-down system. Each test applies them to a child process alone."""

import ctypes
import errno
import os
import platform
import struct
import subprocess
import sys

import pytest
import torch

import wootz
from tests.support.harness import export_to, perceptron, run_program, user_environment

X = torch.linspace(-1, 1, 24).reshape(3, 8)
LIBC = ctypes.CDLL(None, use_errno=True)
ANSWER = """
import sys, numpy as np, wootz
print(wootz.load(sys.argv[1])(np.linspace(-1, 1, 24, dtype="f").reshape(3, 8)).sum())
"""
SHARE = """
import multiprocessing, wootz, wootz.multiprocessing

ours, theirs = multiprocessing.Pipe()
def fill():
    theirs.recv()[...] = 7
child = multiprocessing.get_context("fork").Process(target=fill)
child.start()
buffer = wootz.Buffer.zeros(4, wootz.DType.int32).share_memory()
ours.send(buffer)
child.join()
print(child.exitcode, buffer[3].item())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardened")
    wootz.load(export_to(folder / "m.pt2", perceptron(), X)).save(folder / "m.wootz", "native")
    return folder


def prctl(*arguments):
    if LIBC.prctl(*map(ctypes.c_ulong, [*arguments, 0, 0, 0][:5])) != 0:
        raise OSError(ctypes.get_errno(), "prctl")


def deny_by_prctl():
    """MemoryDenyWriteExecute, as systemd sets it from Linux 6.3 on."""
    pr_set_mdwe, refuse_exec_gain = 65, 1
    prctl(pr_set_mdwe, refuse_exec_gain)


def deny_by_seccomp(also_memfd=False):
    """The same on older systems: mprotect with PROT_EXEC fails."""
    load, if_equal, if_any_bit, give = 0x20, 0x15, 0x45, 0x06
    mprotect, memfd_create, prot_exec = 10, 319, 4
    rules = [
        (load, 0, 0, 0),  # the call's number
        (if_equal, 3 if also_memfd else 4, 0, memfd_create),
        (if_equal, 0, 3, mprotect),
        (load, 0, 0, 32),  # its third argument
        (if_any_bit, 0, 1, prot_exec),
        (give, 0, 0, 0x50000 | errno.EPERM),
        (give, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = ctypes.create_string_buffer(struct.pack("HP", len(rules), ctypes.addressof(code)))
    pr_set_no_new_privs, pr_set_seccomp, filter_mode = 38, 22, 2
    prctl(pr_set_no_new_privs, 1)
    prctl(pr_set_seccomp, filter_mode, ctypes.addressof(program))


def answer_under(restrict, model):
    if platform.machine() != "x86_64":
        pytest.skip("the numbers of the system calls are those of x86-64")
    try:
        return subprocess.run(
            [sys.executable, "-c", ANSWER, model],
            env=user_environment(),
            preexec_fn=restrict,
            capture_output=True,
            text=True,
        )
    except subprocess.SubprocessError:
        pytest.skip("this kernel cannot restrict a process so")


@pytest.mark.parametrize("name", ["m.pt2", "m.wootz"])
@pytest.mark.parametrize("restrict", [deny_by_prctl, deny_by_seccomp])
def test_models_run_where_memory_may_not_become_executable(folder, restrict, name):
    result = answer_under(restrict, folder / name)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == pytest.approx(perceptron()(X).sum().item(), abs=1e-5)


def test_error_names_the_setting_where_no_code_can_be_mapped(folder):
    result = answer_under(lambda: deny_by_seccomp(also_memfd=True), folder / "m.wootz")
    assert result.returncode == 1
    assert "MemoryDenyWriteExecute" in result.stderr and "memfd_create" in result.stderr


def run_in_namespaces(flags, setup, script, *arguments):
    """What a Python script printed, after a shell command has set up its private namespaces."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, *flags, "sh", "-c"]
    if run_program(*unshare, setup).returncode != 0:
        pytest.skip(f"no right to run `{setup}` in a namespace")
    command = [f'{setup} && exec "$@"', "sh", sys.executable, "-c", script, *arguments]
    result = run_program(*unshare, *command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("level", [1, 2])
def test_buffers_are_shared_under_memfd_noexec(level):
    # Each namespace of process ids has this setting to itself.
    setup = f"echo {level} > /proc/sys/vm/memfd_noexec"
    assert run_in_namespaces(["--pid", "--fork", "--mount-proc"], setup, SHARE) == "0 7\n"


FILL_A_MAPPING = """
import errno, os, sys, wootz
path, mode, size = os.path.join(sys.argv[1], "data"), sys.argv[2], int(sys.argv[3])
with open(path, "wb") as file:
    file.write(b"old")
    file.truncate(size)
try:
    wootz.Buffer.mmap(path, wootz.DType.uint8, 4 << 20, mode=mode)[...] = 1
except OSError as error:
    assert error.errno == errno.ENOSPC and path in str(error), error
print(os.listdir(sys.argv[1]), os.path.getsize(path), open(path, "rb").read(3))
wootz.Buffer.mmap(path, wootz.DType.uint8, 512 << 10, mode=mode, offset=(4 << 20) + 1)[...] = 1
"""


@pytest.mark.parametrize(("mode", "size"), [("w+", 3), ("r+", 3), ("r+", 4 << 20)])
def test_mapping_for_writes_on_a_full_disk_is_an_error(tmp_path, mode, size):
    setup = f"mount -t tmpfs -o size=1m none {tmp_path}"
    printed = run_in_namespaces(["--mount"], setup, FILL_A_MAPPING, tmp_path, mode, size)
    assert printed == f"['data'] {size} b'old'\n"
