"""An HTTP endpoint on loopback, for webhooks and as a stand-in for other servers."""

import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


class Heard(NamedTuple):
    headers: dict
    body: bytes
    time: float


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append(Heard(dict(self.headers), body, time.time()))
        self.server.answering.wait()
        named = self.path.split("/")[1]
        try:
            answer = self.server.answers.pop(0)
        except IndexError:
            answer = Answer(int(named) if named.isdecimal() else 204)
        with suppress(ConnectionError):  # The caller gave up waiting.
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives its `answers` in turn. Then it answers `/410/anything` with 410, and so on, or else with 204.

    While `answering` is cleared, it hangs.
    """

    request_queue_size = 256

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.heard, self.answering = list(answers), [], threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()


@contextmanager
def receiver():
    """The URL of a `Receiver`."""
    with Receiver() as endpoint:
        yield endpoint.url
