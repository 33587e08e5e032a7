"""`alphaledger serve` as a real process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from testkit.forked import Forked
from testkit.postgres import free_port

TOKEN = "admin-token-for-tests"
COMMAND = sys.executable, "-m", "alphaledger"


class Server:
    """`with Server(database_url) as server`. Keywords are settings, such as `max_rows=10`."""

    forks = False
    """The tests set this, to start the usual command quickly. Benchmarks measure a fresh process."""

    def __init__(self, database_url, *arguments, command=COMMAND, cwd=None, **settings):
        self.database_url, self.port, self.token, self.cwd = database_url, free_port(), TOKEN, cwd
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*command, "serve", "--port", str(self.port), *arguments]
        self._is_forked = self.forks and command is COMMAND
        named = {f"ALPHALEDGER_{k.upper()}": str(v) for k, v in ({"admin_token": TOKEN} | settings).items()}
        # Also right for a client or command line that is to call this server.
        self.environment = os.environ | named
        self.environment |= {
            "DATABASE_URL": database_url,
            "ALPHALEDGER_URL": self.url,
            "ALPHALEDGER_TOKEN": TOKEN,
        }
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120)
        self._log = tempfile.NamedTemporaryFile("a+")  # noqa: SIM115 - closed on exit

    def __enter__(self):
        return self.launch().wait()

    def __exit__(self, *_):
        self.stop()
        self.http.close()
        self._log.close()

    def launch(self):
        if self._is_forked:
            log = self._log.name
            self.process = Forked(self.command[len(COMMAND) :], self.environment, log, log, self.cwd)
        else:
            self.process = subprocess.Popen(
                self.command, env=self.environment, cwd=self.cwd, stdout=self._log, stderr=self._log
            )
        return self

    def wait(self):
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.http.get("/readyz").raise_for_status()
                return self
            except httpx.HTTPError:
                time.sleep(0.05)
        self.process.kill()
        raise RuntimeError(f"the server did not start:\n{self.log}")

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    @property
    def log(self):
        with open(self._log.name) as log:
            return log.read()


def peak(server):
    """Return the most memory that the server has held, in bytes. It works on Linux only."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
