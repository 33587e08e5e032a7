"""Run `alphaledger` in a fork of a process that has imported it already, which saves two seconds a start."""

import gc
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

from alphaledger.cli import main

_FORKS = multiprocessing.get_context("forkserver")
# PyArrow imports pandas, if it is installed, when it converts its first array.
_FORKS.set_forkserver_preload(
    ["alphaledger.cli", "alphaledger.server.app", "alphaledger.server.startup", "uvicorn", "pandas", "pytest"]
)


class Forked:
    """A real process that runs the command, with the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, environment, stdout, stderr, cwd=None):
        self.args = [str(argument) for argument in arguments]
        self._process = _FORKS.Process(
            target=_run, args=[self.args, dict(environment), stdout, stderr, cwd or os.getcwd()]
        )
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()


def run(arguments, environment):
    """Run the command to its end, and return what `subprocess.run` would, with the output as text."""
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        process = Forked(arguments, environment, stdout.name, stderr.name)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(120), stdout.read(), stderr.read())
        finally:
            process.kill()


def _run(arguments, environment, stdout, stderr, cwd):
    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    # Uvicorn's workers reopen their parent's standard input, which `multiprocessing` has moved.
    os.dup2(sys.stdin.fileno(), 0)
    sys.stdin = os.fdopen(0)
    for descriptor, path in enumerate([stdout, stderr], 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    threads = [name.read_text() for name in Path(f"/proc/{os.getppid()}/task").glob("*/comm")]
    assert "polars-0\n" not in threads, (
        "a module computes with Polars while it is imported. That starts Polars' threads, for which a fork"
        " would wait in vain; compute the value on first use"
    )
    main(arguments)
