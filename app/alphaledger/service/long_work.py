"""Run long computations in a process of their own. In a thread they would hold Python's interpreter lock,
and every request would wait for it at each of its steps."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager

from alphaledger.errors import Unavailable
from alphaledger.store.locks import Locked

AT_ONCE = 2
NICENESS = 10


class LongWork:
    """What one server process has under way. Each piece takes a thread and a process."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()
        self._lock = threading.Lock()

    @contextmanager
    def place_for(self, subject: str) -> Iterator[None]:
        """Raises `Locked` while there is no room, or other work on the same subject is under way."""
        with self._lock:
            if subject in self._subjects or len(self._subjects) >= AT_ONCE:
                raise Locked(subject)
            self._subjects.add(subject)
        try:
            yield
        finally:
            self._subjects.remove(subject)


@contextmanager
def other_process() -> Iterator[Executor]:
    """It starts with its first job."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin)
    try:
        yield process
    except BrokenExecutor:
        raise Unavailable("the process that analysed the batches was stopped; try again") from None
    finally:
        process.shutdown(wait=False)


def _begin() -> None:
    """It yields the processor to requests, and ends with its parent, not at Ctrl-C."""
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
