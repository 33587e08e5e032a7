"""Worker processes: their answers, their limits, and how they are shared."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psutil
import pytest

from alphaledger.errors import Unavailable
from alphaledger.jobs import processes
from alphaledger.jobs.processes import Budget, Pool, WorkerEnded
from testkit.load import until


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def as_requester(number, pool, call):
    processes.requester.set(number)
    return pool.run(call)


@contextmanager
def busy(pool, fifo, requester):
    """The requester has a call under way, which reads from a pipe until the block ends."""
    os.mkfifo(fifo)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(as_requester, requester, pool, fifo.read_bytes)
        with fifo.open("wb"):
            yield
        assert call.result() == b""


def test_a_worker_gives_results_and_exceptions_and_ends_when_it_is_idle(monkeypatch):
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0.5)
    pool = Pool("test", 2)
    pid = pool.run(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        pool.run(partial(int, "x"))
    assert pool.run(partial(print, "noise", flush=True)) is None
    assert pool.run(os.getpid) == pid != os.getpid()
    until(lambda: has_ended(pid))
    assert pool.run(os.getpid) != pid


@pytest.mark.parametrize(
    ("call", "budget"),
    [
        (partial(os._exit, 1), None),
        (partial(time.sleep, 60), Budget(2**30, 0.1)),
        (partial(os.urandom, 2**29), Budget(2**26, 60)),
    ],
)
def test_a_call_that_crashes_or_passes_its_budget_fails_alone(call, budget):
    pool = Pool("test", 1)
    with pytest.raises(WorkerEnded, match="try again"):
        pool.run(call, budget)
    assert pool.run(partial(abs, -1)) == 1


def test_only_so_many_run_at_once_and_one_requester_cannot_take_every_place(tmp_path):
    pool = Pool("test", 2, wait_seconds=0)
    with pytest.raises(ValueError, match="invalid literal"):
        pool.run(partial(int, "x"))
    with busy(pool, tmp_path / "first", requester=0):
        with pytest.raises(Unavailable, match="try again"):
            pool.run(os.getpid)
        with busy(pool, tmp_path / "second", requester=1), ThreadPoolExecutor() as threads:
            third = threads.submit(as_requester, 2, pool, os.getpid)
            assert isinstance(third.exception(), Unavailable)
    assert pool.run(os.getpid)


def test_work_of_many_calls_takes_turns_with_other_work():
    pool, order = Pool("test", 1), []

    def work(name):
        for _ in range(4):
            pool.run(partial(time.sleep, 0.05))
            order.append(name)

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, "ab"))
    assert "".join(order) in ("abababab", "babababa")


def test_a_busy_worker_ends_with_its_parent_whose_script_runs_only_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import functools, os, time\n"
        "from alphaledger.jobs.processes import Worker\n"
        "worker = Worker('test')\n"
        "print(worker.run(os.getpid), flush=True)\n"
        "worker.run(functools.partial(time.sleep, 600))\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
    until(lambda: has_ended(pid))


def test_a_pools_workers_are_given_no_secrets(monkeypatch):
    pool, secrets = Pool("test", 1), ("ALPHALEDGER_ADMIN_TOKEN", "DATABASE_URL", "PGPASSWORD")
    for name in *secrets, "POLARS_MAX_THREADS":
        monkeypatch.setenv(name, "1")
    assert [pool.run(partial(os.getenv, name)) for name in secrets] == [None] * 3
    assert pool.run(partial(os.getenv, "POLARS_MAX_THREADS")) == "1"


def test_a_call_that_is_only_half_sent_does_not_spoil_the_next():
    pool = Pool("test", 1)
    with pytest.raises(TypeError, match="pickle"):
        pool.run(partial(print, bytes(2**20), threading.Lock()))
    assert pool.run(partial(abs, -1)) == 1
