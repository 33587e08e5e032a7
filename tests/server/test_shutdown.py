"""What happens between SIGTERM and the exit."""

import socket

import pytest

from testkit.api import Api
from testkit.load import until
from testkit.server import Server


@pytest.mark.parametrize("workers", [1, 2])
def test_new_connections_are_refused_while_a_request_finishes(tmp_path, workers):
    with Server(f"sqlite:///{tmp_path}/a.db", "--workers", str(workers)) as server:
        address = "127.0.0.1", server.port

        def refuses():
            with socket.socket() as probe:
                return probe.connect_ex(address) != 0

        until(lambda: server.log.count("startup complete") == workers)
        Api(server.http).register()
        with socket.create_connection(address, 60) as held:
            held.sendall(
                "POST /experiments/test/finalize HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
                f"Authorization: Bearer {server.token}\r\n"
                "Content-Type: application/json\r\nContent-Length: 2\r\n\r\n".encode()
            )
            assert held.recv(1000).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            until(lambda: server.log.count("Shutting down") == workers)
            until(refuses, 1)
            held.sendall(b"{}")
            assert held.recv(1000).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0
