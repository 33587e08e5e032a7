"""How many events a token may send. Each process counts by itself."""

import threading
import time
from math import ceil

from alphaledger.errors import TooFrequent

BURST_SECONDS = 10


class Rates:
    """A bucket for each token. A request is taken while its bucket is not empty, and may overdraw it."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._lock = per_second, threading.Lock()
        self._full_at: dict[str, float] = {}

    def admit(self, token: str) -> None:
        if (wait := self._full_at.get(token, 0) - BURST_SECONDS - time.monotonic()) >= 0:
            raise TooFrequent(
                f'a token with the scope "events" may send {self._rate:,g} events a second', ceil(wait) or 1
            )

    def spend(self, token: str, events: int) -> None:
        with self._lock:
            self._full_at[token] = max(self._full_at.get(token, 0), time.monotonic()) + events / self._rate
