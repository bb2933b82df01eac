"""Buffers in shared memory, and `wootz.multiprocessing.spawn`."""

import copy
import gc
import multiprocessing
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wootz
from tests.support import child_work
from wootz import Buffer, DType
from wootz.multiprocessing import ProcessExitedException, ProcessRaisedException, spawn

each_start_method = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


def segments(pid="self"):
    """The number of a process's mappings of shared Buffers."""
    return Path(f"/proc/{pid}/maps").read_text().count("/memfd:wootz")


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


def test_storage_moves_with_its_views():
    buffer = Buffer.from_numpy(np.arange(12.0).reshape(3, 4))
    column = buffer[::-1, 1]
    assert not buffer.is_shared
    assert buffer.share_memory() is buffer
    assert column.is_shared and not buffer.copy().is_shared
    address = buffer.to_numpy().ctypes.data
    assert column.share_memory().to_numpy().tolist() == [9, 5, 1]
    assert buffer.to_numpy().ctypes.data == address
    column[0] = -1
    assert buffer[2, 1].item() == -1


@pytest.mark.parametrize("export", [memoryview, np.from_dlpack, Buffer.to_numpy])
def test_earlier_exports_keep_the_old_memory(export):
    buffer = Buffer.zeros(1 << 20, DType.uint8)
    exported = export(buffer)
    buffer.share_memory()[...] = 1
    wootz.empty_cache()
    assert not np.asarray(exported).any()


def test_old_memory_and_the_segment_are_given_up():
    gc.collect()
    before = wootz.CPU().current_allocated_memory(), segments()
    buffer = Buffer.zeros(1 << 20, DType.uint8).share_memory()
    assert (wootz.CPU().current_allocated_memory(), segments()) == (before[0], before[1] + 1)
    del buffer
    assert segments() == before[1]


def test_queued_work_lands_in_shared_memory():
    buffer, ones = Buffer.zeros(1 << 22, DType.int8), Buffer.from_numpy(np.ones(1 << 22, np.int8))
    with wootz.Stream():
        buffer.inplace_copy_from(ones)
        buffer.share_memory()
    assert buffer.to_numpy().all()


@pytest.mark.parametrize("dtype", list(DType))
@pytest.mark.parametrize("key", [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 3], np.s_[:0]])
def test_view_arrives_as_it_was(dtype, key):
    whole = Buffer.from_numpy(np.arange(1.0, 13.0).reshape(2, 6)).astype(dtype)
    expected = whole[key].astype(DType.float64).to_numpy()
    view = whole.share_memory()[key]
    arrived = sent(view)
    assert (arrived.dtype, arrived.strides, arrived.is_shared) == (dtype, view.strides, True)
    assert_array_equal(arrived.astype(DType.float64).to_numpy(), expected, strict=True)


def test_empty_and_read_only_storage():
    assert sent(Buffer(DType.int8, (0, 3)).share_memory()).shape == (0, 3)
    constant = Buffer.from_dlpack(b"abc", copy=False).share_memory()
    message = bytes(ForkingPickler.dumps(constant))
    del constant
    arrived = pickle.loads(message)
    assert arrived.is_read_only and bytes(arrived) == b"abc"


def test_segment_is_mapped_once_and_its_message_is_short():
    buffer = Buffer.from_numpy(np.arange(1 << 20)).share_memory()
    message, mappings = ForkingPickler.dumps(buffer[1:]), segments()
    assert len(message) < 1000
    pickle.loads(message).inplace_copy_from(buffer[:-1])  # they overlap, and the copy must see it
    assert_array_equal(buffer.to_numpy()[1:], np.arange((1 << 20) - 1))
    assert segments() == mappings


def test_other_pickles_and_unshared_buffers_are_copies():
    shared, private = Buffer.zeros(2, DType.int8).share_memory(), Buffer.zeros(2, DType.int8)
    for twin in [pickle.loads(pickle.dumps(shared)), copy.deepcopy(shared), sent(private)]:
        twin[...] = 1
        assert not twin.is_shared
    assert shared[0].item() == private[0].item() == 0


def test_what_cannot_be_shared(device, tmp_path):
    with pytest.raises(ValueError, match="pinned for"):
        Buffer(DType.int8, 4, device, pinned=True).share_memory()
    if not device.is_host:
        with pytest.raises(ValueError, match=f"is on {device}"):
            Buffer(DType.int8, 4, device).share_memory()
    with pytest.raises(ValueError, match="no longer reach its file"):
        Buffer.mmap(tmp_path / "file", DType.int8, 1, mode="w+").share_memory()
    os.truncate(tmp_path / "file", 1 << 42)
    with pytest.raises(MemoryError, match="cannot share"):
        Buffer.mmap(tmp_path / "file", DType.int8, 1 << 42, mode="r").share_memory()


def test_lack_of_descriptors_leaves_the_buffer_as_it_was():
    buffer, limits = Buffer.zeros(4, DType.int8), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="ulimit -n"):
            buffer.share_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not buffer.is_shared and buffer.share_memory().is_shared


@each_start_method
def test_children_write_to_their_arguments(method):
    table = Buffer.zeros((2, 3), DType.int32).share_memory()
    rows = [table[0], table[1]]
    assert spawn(child_work.fill_row, (rows, table), nprocs=2, start_method=method) is None
    assert table.to_numpy().tolist() == [[1, 1, 1], [2, 2, 2]]


@each_start_method
def test_queues_and_pipes_carry_no_copy(method):
    context = multiprocessing.get_context(method)
    queue, (ours, theirs) = context.Queue(), context.Pipe()
    children = spawn(child_work.exchange, (queue, theirs), join=False, start_method=method)
    theirs.close()
    buffer = Buffer.zeros(4, DType.int32).share_memory()
    queue.put(buffer[:2])
    ours.send(buffer[2:])
    answer = ours.recv()
    answer[...] = 3
    ours.send(None)
    assert children.join()
    assert buffer.to_numpy().tolist() == [1, 1, 2, 2]
    assert answer.to_numpy().tolist() == [3, 3, 3]  # it outlives its maker


def test_sender_that_has_ended():
    ours, theirs = multiprocessing.Pipe()
    buffer = Buffer.zeros(4, DType.int32).share_memory()
    spawn(child_work.send_and_leave, (theirs, buffer), start_method="fork")
    ours.recv()[...] = 5
    assert buffer.to_numpy().tolist() == [0, 5, 5, 5]
    with pytest.raises(wootz.Error, match="must live until then"):
        ours.recv()


def failure(kind, function, *args, method="fork", **joining):
    """The error of two children, which must be gone by then."""
    children = spawn(function, args, nprocs=2, join=False, start_method=method)
    with pytest.raises(kind) as raised:
        children.join(**joining)
    assert not any(Path(f"/proc/{pid}").exists() for pid in children.pids())
    assert (raised.value.error_index, raised.value.error_pid) == (1, children.pids()[1])
    assert vars(pickle.loads(pickle.dumps(raised.value))) == vars(raised.value)
    return raised.value


@each_start_method
def test_error_comes_with_its_traceback(method):
    error = failure(ProcessRaisedException, child_work.fail, "raise", method=method)
    assert isinstance(error, wootz.Error) and isinstance(error.__cause__, KeyError)
    assert 'child_work.py", line' in str(error) and "KeyError: 'a long story" in str(error)


def test_error_that_cannot_be_unpickled():
    error = failure(ProcessRaisedException, child_work.fail, "raise oddly")
    assert "Unpicklable: half and half" in str(error) and error.__cause__ is None


def test_killed_child_is_noticed_though_its_fork_lives(tmp_path):
    (leash := tmp_path / "leash").touch()
    try:
        error = failure(ProcessExitedException, child_work.fail, str(leash))
    finally:
        leash.unlink()
    assert (error.exit_code, error.signal_name) == (-signal.SIGKILL, "SIGKILL")


def test_child_that_ignores_sigterm_is_killed():
    barrier = multiprocessing.get_context("fork").Barrier(2)
    work = child_work.ignore_sigterm_or_fail
    error = failure(ProcessExitedException, work, barrier, grace_period=0.1)
    assert (error.exit_code, error.signal_name) == (3, None)


def test_join_with_a_timeout():
    ours, theirs = multiprocessing.Pipe()
    children = spawn(child_work.wait_for, (theirs,), join=False, start_method="fork")
    assert not children.join(0.01)
    ours.send(None)
    assert children.join() and children.join(0)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"fn": 1}, TypeError, "callable"),
        ({"args": 1}, TypeError, "tuple of arguments"),
        ({"args": Buffer(DType.int8, 2)}, TypeError, "tuple of arguments"),
        ({"nprocs": 1.5}, TypeError, "integer"),
        ({"nprocs": 0}, ValueError, "at least 1"),
        ({"start_method": "thread"}, ValueError, "forkserver"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        spawn(**{"fn": print} | arguments)
    assert isinstance(raised.value, wootz.Error)


@each_start_method
def test_sigkill_of_the_parent_leaves_nothing(method):
    """A segment has no name, so it is gone once the processes that hold it are."""
    environment = os.environ | {"PYTHONPATH": str(Path(wootz.__file__).parent.parent)}
    command = [sys.executable, child_work.__file__, method]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        try:
            children = [int(parent.stdout.readline()) for _ in range(2)]
            assert [segments(pid) for pid in [parent.pid, *children]] == [1, 1, 1]
            assert "/memfd:wootz (deleted)" in Path(f"/proc/{parent.pid}/maps").read_text()
        finally:
            parent.kill()
        # Every process that it started has this pipe.
        assert select.select([parent.stdout], [], [], 600)[0] and parent.stdout.read() == b""
