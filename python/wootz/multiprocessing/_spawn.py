"""Runs a function in several processes that succeed or fail together."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from wootz._core import Buffer
from wootz._errors import WootzRuntimeError, WootzTypeError, WootzValueError

_SECONDS_TO_OBEY_SIGTERM = 5.0
# A process's end closes its pipes, unless it has left a fork that holds them. So ask now and then.
_POLL_SECONDS = 0.5


class ProcessException(WootzRuntimeError):
    """The child of rank `error_index` failed."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg = msg
        self.error_index = error_index
        self.error_pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The message has the child's traceback, and `__cause__` its error, if that can be pickled."""


class ProcessExitedException(ProcessException):
    """The child ended without an exception. `exit_code` is negative for a signal."""

    def __init__(self, msg: str, error_index: int, error_pid: int, exit_code: int) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code = exit_code
        self.signal_name = _signal_name(-exit_code) if exit_code < 0 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid, self.exit_code)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


@dataclass
class _Report:
    """What a child says of its exception."""

    time: float
    traceback: str
    pickled_error: bytes


class _Child:
    def __init__(self, rank: int, process: BaseProcess, reports: Connection) -> None:
        assert process.pid is not None
        self.rank = rank
        self.pid = process.pid
        self.process = process
        self._reports = reports
        self._report: _Report | None = None

    def handles(self) -> list[Any]:
        """What becomes ready when there is news of it."""
        return [self.process.sentinel, *([] if self._reports.closed else [self._reports])]

    def poll(self) -> bool | None:
        """Whether it succeeded, or None while that is open."""
        if wait([self.process.sentinel], 0):
            self.process.join()
        code = self.process.exitcode
        if not self._reports.closed and self._reports.poll():
            with self._reports, suppress(EOFError, OSError):
                self._report = self._reports.recv()
        if self._report is not None:
            return False
        return None if code is None else code == 0

    def blame(self) -> tuple[int, float]:
        """The least is the likeliest cause of the others' failures: a crash, or the first error."""
        if self._report is not None:
            return 1, self._report.time
        return 0 if (self.process.exitcode or 0) < 0 else 2, 0

    def error(self) -> ProcessException:
        if self._report is None:
            code = self.process.exitcode
            assert code is not None
            how = f"was ended by {_signal_name(-code)}" if code < 0 else f"exited with code {code}"
            return ProcessExitedException(f"process {self.rank} {how}", self.rank, self.pid, code)
        message = f"process {self.rank} raised an error:\n\n{self._report.traceback}"
        error = ProcessRaisedException(message, self.rank, self.pid)
        with suppress(Exception):
            error.__cause__ = pickle.loads(self._report.pickled_error)
        return error


class ProcessContext:
    """The children of one `spawn`."""

    def __init__(self, children: list[_Child]) -> None:
        self._children = children
        self._failure: ProcessException | None = None

    def pids(self) -> list[int]:
        """The children's process ids, by rank."""
        return [child.pid for child in self._children]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits for all, and says whether they are done.

        If one fails, the others get `grace_period` seconds to end by themselves, then SIGTERM, and
        after as long again (or 5 seconds) SIGKILL. Then its ProcessException is raised.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self._failure is None:
            outcomes = {child: child.poll() for child in self._children}
            if failed := [child for child, succeeded in outcomes.items() if succeeded is False]:
                self._failure = min(failed, key=_Child.blame).error()
                _end(self._children, grace_period)
                break
            running = [child for child, succeeded in outcomes.items() if succeeded is None]
            if not running or (left := deadline - time.monotonic()) <= 0:
                return not running
            wait([x for child in running for x in child.handles()], min(left, _POLL_SECONDS))
        raise self._failure


def _end(children: list[_Child], grace_period: float | None = None) -> None:
    def allow(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for child in children:
            child.process.join(max(0, deadline - time.monotonic()))

    try:
        allow(grace_period or 0)
        for child in children:
            child.process.terminate()
        allow(_SECONDS_TO_OBEY_SIGTERM if grace_period is None else grace_period)
    finally:
        for child in children:
            child.process.kill()
            child.process.join()


def _die_with_parent() -> None:
    """An orphan would hold shared memory for ever.

    PR_SET_PDEATHSIG follows the thread that forked, which may end early or be the fork server's.
    """
    parent, forker = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    while parent.is_alive() and os.getppid() == forker:
        parent.join(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


def _run(
    fn: Callable[..., object], rank: int, nprocs: int, args: tuple[Any, ...], reports: Connection
) -> None:
    threading.Thread(target=_die_with_parent, name="wootz-parent-watch", daemon=True).start()
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(nprocs))  # so the children divide the cores
    try:
        fn(rank, *args)
    except KeyboardInterrupt:
        pass  # Ctrl-C reaches the parent too, which reports it once.
    except Exception as error:
        report = _Report(time.monotonic(), traceback.format_exc(), b"")
        with suppress(Exception):
            report.pickled_error = pickle.dumps(error)
        reports.send(report)
        sys.exit(1)


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(rank, *args)` in `nprocs` processes, which do not outlive this one.

    If one fails, the others are ended and a ProcessException is raised.

    Args:
        join: whether to wait for them. If not, the result's `join` does.
        daemon: as for `multiprocessing.Process`.
        start_method: "spawn", "fork" or "forkserver".
    """
    if not callable(fn):
        raise WootzTypeError(f"fn must be callable, got {type(fn).__name__}")
    if isinstance(args, Buffer | str) or not isinstance(args, Iterable):
        raise WootzTypeError(f"args must be a tuple of arguments, got {type(args).__name__}")
    if not isinstance(nprocs, int):
        raise WootzTypeError(f"nprocs must be an integer, got {nprocs!r}")
    if nprocs < 1:
        raise WootzValueError(f"nprocs must be at least 1, got {nprocs}")
    if start_method not in (methods := multiprocessing.get_all_start_methods()):
        raise WootzValueError(
            f"unknown start_method {start_method!r}; the methods are {', '.join(methods)}"
        )
    starter: Any = multiprocessing.get_context(start_method)
    arguments = tuple(args)
    children: list[_Child] = []
    try:
        for rank in range(nprocs):
            reader, writer = starter.Pipe(duplex=False)
            with writer:
                process = starter.Process(
                    target=_run, args=(fn, rank, nprocs, arguments, writer), daemon=daemon
                )
                process.start()
            children.append(_Child(rank, process, reader))
        context = ProcessContext(children)
        if not join:
            return context
        context.join()
    except BaseException:
        _end(children)
        raise
    return None
