"""PgBouncer in transaction mode, on loopback in front of a test's Postgres."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress

import psycopg

from testkit.load import until
from testkit.postgres import free_port

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def pgbouncer(cluster, url):
    """Yields `url` as it is through the pooler, whose few server connections are handed round."""
    port = free_port()
    users, configuration = cluster.folder / f"users-{port}", cluster.folder / f"pgbouncer-{port}.ini"
    users.write_text('"postgres" ""\n')
    configuration.write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
    )
    pooled = url.replace(f":{cluster.port}/", f":{port}/")

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(pooled):
            return True

    with subprocess.Popen([PROGRAM, "-q", configuration], user=cluster.user) as process:
        try:
            until(answers)
            yield pooled
        finally:
            process.terminate()
