import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST_REPORT = 2
_BETWEEN_REPORTS = 10


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Tells stderr what is going on, if that takes more than a moment."""
    start, done = time.monotonic(), threading.Event()

    def report() -> None:
        pause = FIRST_REPORT
        while not done.wait(pause):
            print(f"wootz: {activity} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
            pause = _BETWEEN_REPORTS

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
