"""Damaged files, and saves and caches that meet trouble."""

import ctypes
import errno
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from numpy.testing import assert_allclose

import wootz
from tests.support.harness import Function, export_to, perceptron, run_program, user_environment

X = torch.linspace(-1, 1, 24).reshape(3, 8)
OLD = b"the file that was there"
SAVE = "import sys, wootz; wootz.load(sys.argv[1]).save(sys.argv[2])"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return export_to(tmp_path_factory.mktemp("damage") / "perceptron.pt2", perceptron(), X)


@pytest.fixture(scope="module")
def saved(archive):
    path = archive.with_suffix(".wootz")
    wootz.load(archive).save(path, targets=["x86-64"])
    return path


@pytest.fixture
def existing(tmp_path):
    """A file alone in its folder, which must be so still after the test."""
    path = tmp_path / "out" / "model.wootz"
    path.parent.mkdir()
    path.write_bytes(OLD)
    yield path
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: OLD}


def flipped(contents, position, bit=0):
    return contents[:position] + bytes([contents[position] ^ 1 << bit]) + contents[position + 1 :]


def run_with(prepare, *command, **variables):
    environment = user_environment(**variables)
    return subprocess.run(
        command, env=environment, preexec_fn=prepare, capture_output=True, text=True
    )


def limit_files_to(size):
    """The nearest thing to a disk that fills up, for which a test needs no privilege."""

    def prepare():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return prepare


def obey_permissions():
    """Has a program that root starts give up its right to ignore them."""
    pr_capbset_drop, cap_dac_override = 24, 1
    ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


def test_every_truncation_is_refused(saved):
    contents = saved.read_bytes()
    for size in [*range(1, 200), *range(200, len(contents), 61), len(contents) - 1]:
        with pytest.raises(ValueError, match="is truncated"):
            wootz.load(contents[:size])
    with pytest.raises(ValueError, match=f"is damaged: it has {len(contents) + 1} bytes"):
        wootz.load(contents + b"\0")


def test_every_flipped_byte_is_refused(saved):
    contents, generator = saved.read_bytes(), random.Random(0)
    for position in range(len(contents)):
        with pytest.raises(wootz.Error, match=r"damaged|truncated|newer one|not a \.pt2"):
            wootz.load(flipped(contents, position, generator.randrange(8)))


def test_large_weights_are_checked_unless_that_is_turned_off(tmp_path):
    path = tmp_path / "large.wootz"
    wootz.compile(torch.nn.Embedding(2048, 1024), (torch.tensor([0]),)).save(path, "x86-64")
    assert run_program("wootz", "inspect", path).returncode == 0
    path.write_bytes(flipped(path.read_bytes(), 5_000_000))
    message = "weights at offset .* do not match their checksum"
    for source, options in [(path, {}), (path, {"mmap": True}), (path.read_bytes(), {})]:
        with pytest.raises(ValueError, match=message):
            wootz.load(source, **options)
    for flags, status in [([], 1), (["--verify"], 1), (["--verify=false", "--mmap"], 0)]:
        assert run_program("wootz", "bench", path, "--seconds=0", *flags).returncode == status
    model = wootz.load(path, verify=False)
    with pytest.raises(ValueError, match=message):
        model.save(tmp_path / "again.wootz")
    result = run_program("wootz", "inspect", path)
    assert (result.returncode, "is damaged" in result.stderr) == (1, True)


def test_damaged_weights_of_an_export_are_refused(archive, tmp_path):
    contents, path = archive.read_bytes(), tmp_path / "damaged.pt2"
    path.write_bytes(flipped(contents, contents.index(perceptron()[2].weight.numpy().tobytes())))
    message = "the entry 'perceptron/data/weights/weight_2' does not match its checksum"
    for source in (path, path.read_bytes()):
        with pytest.raises(ValueError, match=message):
            wootz.load(source)
    for command in (["inspect"], ["bench"], ["compile", "-o", tmp_path / "m.wootz"]):
        result = run_program("wootz", *command, path)
        assert (result.returncode, message in result.stderr) == (1, True)
    assert_allclose(wootz.load(path, verify=False)(X), perceptron()(X), atol=1e-5)


def test_newer_version_is_refused(saved):
    contents = saved.read_bytes()
    assert contents[8:16] == (1).to_bytes(8, "little")
    with pytest.raises(NotImplementedError, match=r"format version 2, .* up to 1"):
        wootz.load(contents[:8] + b"\2" + contents[9:])


def test_full_disk_is_reported(saved):
    with pytest.raises(OSError, match="cannot write '/dev/full'") as raised:
        wootz.load(saved).save("/dev/full")
    assert raised.value.errno == errno.ENOSPC


def test_disk_that_fills_up_leaves_the_old_file(archive, saved, existing):
    limit = limit_files_to(saved.stat().st_size // 2)
    for command in (
        [sys.executable, "-c", SAVE, saved, existing],
        ["wootz", "compile", archive, "-o", existing],
    ):
        result = run_with(limit, *command)
        assert (result.returncode, f"cannot write '{existing}'" in result.stderr) == (1, True)


def test_kill_in_the_middle_of_a_save_leaves_the_old_file(saved, existing):
    # By default this signal ends the process at the write that passes the limit, with no clean-up.
    script = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); " + SAVE
    for size in (100, saved.stat().st_size - 100):
        result = run_with(limit_files_to(size), sys.executable, "-Bc", script, saved, existing)
        assert result.returncode == -signal.SIGXFSZ


def test_folder_that_is_missing_or_read_only_is_reported(archive, saved, existing):
    with pytest.raises(FileNotFoundError, match="cannot write"):
        wootz.load(saved).save(existing.parent / "missing/model.wootz")
    existing.parent.chmod(0o555)
    result = run_with(obey_permissions, "wootz", "compile", archive, "-o", existing)
    assert (result.returncode, "Permission denied" in result.stderr) == (1, True)


@pytest.mark.parametrize("trouble", ["read-only", "full"])
def test_cache_that_cannot_be_written_changes_nothing(archive, saved, tmp_path, trouble):
    cache = tmp_path / "cache"
    cache.mkdir(0o555 if trouble == "read-only" else 0o755)
    prepare = obey_permissions if trouble == "read-only" else limit_files_to(100)
    command = ["wootz", "compile", archive, "--target=x86-64", "-o", tmp_path / "m.wootz"]
    if trouble == "full":
        command = ["wootz", "bench", archive, "--seconds=0"]
    result = run_with(prepare, *command, WOOTZ_CACHE_DIR=str(cache))
    assert (result.returncode, result.stderr.count("cannot")) == (0, 0)
    assert not list(cache.glob("kernel-*"))
    if trouble == "read-only":
        assert (tmp_path / "m.wootz").read_bytes() == saved.read_bytes()


def test_processes_share_a_cache_and_an_output(archive, saved, tmp_path):
    output = tmp_path / "out" / "m.wootz"
    output.parent.mkdir()
    command = ["wootz", "compile", archive, "--target=x86-64", "-o", output]
    environment = user_environment(WOOTZ_CACHE_DIR=str(tmp_path / "cache"))
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) for _ in range(4)
    ]
    assert [process.wait() for process in processes] == [0] * 4
    assert [file.read_bytes() for file in output.parent.iterdir()] == [saved.read_bytes()]


KERNELS = 150


@pytest.fixture(scope="module")
def long_compilation(tmp_path_factory):
    def many_products(x):
        return [x[:size].T @ x[:size] for size in range(2, KERNELS + 2)]

    path = tmp_path_factory.mktemp("long") / "long.pt2"
    return export_to(path, Function(many_products), torch.ones(KERNELS + 2, 100))


def interrupt_once_compiling(cache, send):
    deadline = time.monotonic() + 120
    while not any(cache.glob("kernel-*")) and time.monotonic() < deadline:
        time.sleep(0.005)
    send()


def test_ctrl_c_interrupts_python(archive, long_compilation, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    keyboard = threading.Thread(
        target=interrupt_once_compiling,
        args=(tmp_path, lambda: os.kill(os.getpid(), signal.SIGINT)),
    )
    with pytest.raises(KeyboardInterrupt):
        keyboard.start()
        wootz.load(long_compilation, threads=2)
        keyboard.join()
    signal.signal(signal.SIGINT, previous)
    assert 0 < len(list(tmp_path.glob("kernel-*"))) < KERNELS
    assert_allclose(wootz.load(archive)(X), perceptron()(X), atol=1e-6)


def test_ctrl_c_interrupts_the_command_line(long_compilation, existing, tmp_path):
    cache = tmp_path / "cache"
    process = subprocess.Popen(
        ["wootz", "compile", long_compilation, "-o", existing],
        env=user_environment(WOOTZ_CACHE_DIR=str(cache)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    interrupt_once_compiling(cache, lambda: process.send_signal(signal.SIGINT))
    assert process.wait() == -signal.SIGINT
