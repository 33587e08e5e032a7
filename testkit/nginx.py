"""A real nginx on loopback."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from testkit.load import until


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, port, locations, upstreams=""):
    """Serve these locations and nothing else, or skip the test. It yields its URL."""
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("nginx is not installed, so the tests behind a proxy are left out")
    spools = [f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            access_log off; {" ".join(spools)} {upstreams}
            server {{ listen 127.0.0.1:{port}; location / {{ return 404; }}\n{locations} }}
        }}
    """)
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            until(lambda: process.poll() is not None or listens(port))
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
