"""A throwaway Postgres cluster on loopback."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def binaries():
    """The folder of the server's programs, or None. Debian keeps them off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).resolve().parent


class Postgres:
    """`with Postgres() as cluster`. A `durable` one keeps Postgres' default of syncing every commit."""

    def __init__(self, durable=False):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="alphaledger-pg-")), free_port()
        # Postgres refuses to run as root.
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        self.options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c max_connections=200" + (
            "" if durable else " -F"
        )
        self._numbers = itertools.count()

    def __enter__(self):
        os.chown(self.folder, self.user or -1, -1)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate", check=False)
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", self.options)

    def stop(self, mode="fast", check=True):
        self._run("pg_ctl", "stop", "-w", "-m", mode, check=check)

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="template1"):
        """The URL of a copy of the template, which is empty by default."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def _run(self, program, *arguments, check=True):
        command = [binaries() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=check, stdout=subprocess.DEVNULL)
