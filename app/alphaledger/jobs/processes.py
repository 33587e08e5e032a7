"""Run functions in worker processes.

In a thread, a long computation would hold Python's interpreter lock against every request, and could not be
stopped when it takes too much memory. A worker is a fresh interpreter that reads pickled calls from its
standard input. `multiprocessing` would import the main script again, which breaks the scripts of users who
call this package as a library.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from queue import SimpleQueue
from typing import IO, Any, TypeVar

import psutil

from alphaledger.errors import Unavailable

Result = TypeVar("Result")

WATCH_SECONDS = 0.005
STOP_SECONDS = 5
# A pool's worker ends after this long without a call, which gives its memory back.
IDLE_SECONDS = 5
# Environment variables that start like this may hold a token or the database's password.
SECRET_PREFIXES, LIBPQ_PREFIX = ("ALPHALEDGER_", "DATABASE_URL"), "PG"

# It identifies the caller who asked for the current work, so that pools can share their slots fairly.
requester: ContextVar[int] = ContextVar("requester", default=0)


class WorkerEnded(Unavailable):
    """The worker crashed or was killed before it answered."""


@dataclass(frozen=True)
class Budget:
    """The resident memory and the time that a call may take before its worker is killed."""

    bytes: int
    seconds: float


class Worker:
    """One process, which carries out one call at a time and ends when its parent does.

    Its `name` shows in the list of processes. Unless it `logs`, what it prints is discarded, since a
    library's crash message may quote users' data. It inherits no secrets from the
    environment, except what libpq reads if it needs the `database`.
    """

    def __init__(self, name: str, niceness: int = 0, logs: bool = False, database: bool = False) -> None:
        hidden = SECRET_PREFIXES if database else (*SECRET_PREFIXES, LIBPQ_PREFIX)
        self._name, self._thread = name, ThreadPoolExecutor(1, name)
        # In its own session it does not get Ctrl-C, so its parent can shut down gracefully.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={key: value for key, value in os.environ.items() if not key.startswith(hidden)},
            start_new_session=True,
        )
        try:
            self.run(partial(_set_up, niceness, logs))
        except WorkerEnded:
            self.stop()
            raise Unavailable(f"the service could not start its {name} process; see its log") from None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def memory(self) -> int:
        """Its resident memory in bytes."""
        with suppress(psutil.NoSuchProcess):
            return int(psutil.Process(self._process.pid).memory_info().rss)
        return 0

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        """Start a call. The call, its result and any exception that it raises must be picklable."""
        return self._thread.submit(self._exchange, call)

    def run(self, call: Callable[[], Result], budget: Budget | None = None) -> Result:
        answer, started = self.submit(call), time.monotonic()
        while budget and not wait([answer], WATCH_SECONDS).done:
            if self.memory > budget.bytes or time.monotonic() > started + budget.seconds:
                self._process.kill()
        return answer.result()

    def _exchange(self, call: Callable[[], Result]) -> Result:
        calls, answers = self._process.stdin, self._process.stdout
        assert calls
        assert answers
        result: Result
        try:
            pickle.dump(call, calls)
            calls.flush()
            result, error = pickle.load(answers)
        except Exception as failure:
            # Half a message may be left in a pipe, where the next call would read it.
            self._process.kill()
            self._process.wait()
            if isinstance(failure, EOFError | OSError | pickle.UnpicklingError):
                raise WorkerEnded(f"the service's {self._name} process was stopped; try again") from None
            raise
        if error:
            raise error
        return result

    def stop(self) -> None:
        """End the process, even in the middle of a call."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._process.kill()
        with suppress(BrokenPipeError), self._process:  # Leaving the block closes the pipes.
            self._thread.shutdown()


@dataclass(eq=False)
class _Turn:
    requester: int


class Pool:
    """Up to `size` workers for one kind of work, which are started when they are needed.

    Calls take turns in the order of their arrival, so work that is cut into many calls shares the pool with
    other work. The last free slot is reserved for a requester who has none.
    """

    def __init__(self, name: str, size: int, niceness: int = 0, wait_seconds: float | None = None) -> None:
        self._name, self._size, self._niceness, self._wait_seconds = name, size, niceness, wait_seconds
        self._changed = threading.Condition()
        self._waiting, self._running = list[_Turn](), list[_Turn]()
        self._idle: dict[Worker, threading.Timer] = {}

    def run(self, call: Callable[[], Result], budget: Budget | None = None) -> Result:
        """Return the call's result, or raise its exception. A call with a budget has a worker to itself."""
        with self._turn():
            worker = (None if budget else self._take_idle()) or Worker(self._name, self._niceness)
            try:
                return worker.run(call, budget)
            finally:
                if budget or not worker.is_alive:
                    worker.stop()
                else:
                    self._keep(worker)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        turn = _Turn(requester.get())
        with self._changed:
            self._waiting.append(turn)
            is_due = self._changed.wait_for(lambda: self._next() is turn, self._wait_seconds)
            self._waiting.remove(turn)
            self._changed.notify_all()
            if not is_due:
                raise Unavailable(f"the service's {self._name} processes are all busy; try again shortly")
            self._running.append(turn)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(turn)
                self._changed.notify_all()

    def _next(self) -> _Turn | None:
        free, served = self._size - len(self._running), {turn.requester for turn in self._running}
        return next((turn for turn in self._waiting if free > (1 if turn.requester in served else 0)), None)

    def _take_idle(self) -> Worker | None:
        with self._changed:
            if not self._idle:
                return None
            worker, timer = self._idle.popitem()
        timer.cancel()
        return worker if worker.is_alive else None

    def _keep(self, worker: Worker) -> None:
        with self._changed:
            timer = self._idle[worker] = threading.Timer(IDLE_SECONDS, self._retire, [worker])
            timer.daemon = True
            timer.start()

    def _retire(self, worker: Worker) -> None:
        with self._changed:
            is_idle = self._idle.pop(worker, None)
        if is_idle:
            worker.stop()


def _set_up(niceness: int, logs: bool) -> None:
    if hasattr(os, "nice"):
        os.nice(niceness)
    if not logs:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _answer(call: Callable[[], Any], answers: IO[bytes]) -> None:
    outcome: tuple[Any, Exception | None]
    try:
        outcome = call(), None
    except Exception as error:
        outcome = None, error
    pickle.dump(outcome, answers)
    answers.flush()


def _read_calls(source: BufferedReader, calls: SimpleQueue[Callable[[], Any]]) -> None:
    """Queue the incoming calls, and end the worker when its input closes, as it does when the parent dies."""
    try:
        while source.peek():
            calls.put(pickle.load(source))
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def _serve() -> None:
    # The answers get the pipe to themselves, so that nothing which a library prints can garble them.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    source, calls = os.fdopen(sys.stdin.fileno(), "rb"), SimpleQueue[Callable[[], Any]]()
    _answer(pickle.load(source), answers)  # `_set_up` precedes all threads, which inherit its niceness.
    threading.Thread(target=_read_calls, args=[source, calls], daemon=True).start()
    while True:
        _answer(calls.get(), answers)


if __name__ == "__main__":
    _serve()
