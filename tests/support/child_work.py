"""What the tests' child processes run. It imports little, so that they start quickly."""

import os
import signal
import sys
import threading
import time

import wootz
from wootz import Buffer, DType


def fill_row(rank, rows, same_rows):
    rows[rank][...] = rank + 1
    assert same_rows[rank, 0].item() == rank + 1
    assert os.environ["LOCAL_WORLD_SIZE"] == str(len(rows))


def exchange(_, queue, pipe):
    """Writes to what it is sent, and answers with a Buffer of its own."""
    queue.get()[...] = 1
    pipe.recv()[...] = 2
    own = Buffer.zeros(4, DType.int32).share_memory()
    pipe.send(own[1:])
    pipe.recv()
    assert own.to_numpy().tolist() == [0, 3, 3, 3]


def send_and_leave(_, pipe, parents):
    pipe.send(parents[1:])
    pipe.send(Buffer.zeros(4, DType.int32).share_memory())


def forever():
    threading.Event().wait()


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def fail(rank, how):
    if rank == 0:
        forever()
    if how == "raise":
        raise KeyError("a long story " * 20_000)
    if how == "raise oddly":
        raise Unpicklable("half ", "and half")
    if how == "exit":
        sys.exit(3)
    if os.fork() == 0:  # it keeps the pipes of the killed process open
        while os.path.exists(how):
            time.sleep(0.05)
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


def ignore_sigterm_or_fail(rank, barrier):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    barrier.wait()
    fail(rank, "exit")


def wait_for(_, pipe):
    pipe.recv()


def hold(_, buffer):
    os.write(1, f"{os.getpid()}\n".encode())
    forever()


if __name__ == "__main__":
    shared = Buffer.zeros(1 << 20, DType.uint8).share_memory()
    wootz.multiprocessing.spawn(hold, (shared,), nprocs=2, start_method=sys.argv[1])
