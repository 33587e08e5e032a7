"""Senders that keep posting through a fault, and the checks on what they leave."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest
from sqlalchemy import select

from alphaledger.context import Service
from alphaledger.db.database import Database
from alphaledger.db.schema import batches, experiments
from alphaledger.server.verification import verify
from alphaledger.settings import Settings
from testkit import forked
from testkit.api import Api, ok, rows

PER_ARM = 1000


def until(condition, seconds=60):
    """Ask ever less often, since asking takes the processor from what is awaited."""
    started = time.monotonic()
    while not (outcome := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "it never happened"
        time.sleep(min(0.01 + waited / 5, 0.1))
    return outcome


def command(server, *arguments, **environment):
    """`alphaledger ...` with this server's environment."""
    return forked.run(arguments, server.environment | environment)


def assert_verified(server):
    """Check what `alphaledger verify` checks, without starting a process."""
    service = Service.of(Settings(database_url=server.database_url))
    with closing(service.database):
        assert verify(service).differences == []


def batch(number):
    """Its values all equal its number, so the mean tells which batches were counted."""
    return rows(2 * PER_ARM * number, value=np.full((2, PER_ARM), number))


def lengthen(database_url, id, count):
    """Copies an experiment's one batch, far sooner than posts would. The next replay counts the copies."""
    own = experiments.c.id == id
    with closing(Database(database_url)) as database, database.write() as connection:
        first = connection.execute(select(batches).join(experiments).where(own)).one()._asdict()
        copies = [first | {"number": n, "joined": n, "key": None} for n in range(2, count + 1)]
        connection.execute(batches.insert(), copies)
        connection.execute(experiments.update().where(own).values(batches=count))


def stored(server, id="test"):
    items, page = [], {"next": 0}
    while page["next"] is not None:
        cursor = {"cursor": page["next"]} if page["next"] else {}
        page = ok(server.http.get(f"/experiments/{id}/batches", params=cursor))
        items += page["items"]
    return items


def assert_counted_once(server, numbers, id="test"):
    assert sorted(int(each["key"]) for each in stored(server, id)) == sorted(numbers)
    view = Api(server.http).get(id=id)
    assert view["units"] == 2 * PER_ARM * len(numbers)
    assert 0 < view["looks"] <= len(numbers)  # Batches that came together shared one.
    assert view["results"][0]["mean"] == pytest.approx(np.mean(list(numbers)))


class Load:
    """Each sender retries a batch, under the same key, until it is acknowledged."""

    def __init__(self, server, senders=4, most=2000):
        self.api, self.senders, self.most = Api(server.http), senders, most
        self.acknowledged, self.refusals, self.cut_off = [], [], 0
        self._numbers, self._stopping = itertools.count(), threading.Event()

    def __enter__(self):
        self._deadline, self._pool = time.monotonic() + 120, ThreadPoolExecutor(self.senders)
        self._sending = [self._pool.submit(self._send) for _ in range(self.senders)]
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        self._deadline = 0 if failure else self._deadline
        self._pool.shutdown()
        for sender in () if failure else self._sending:
            sender.result()

    def advance(self, count=10):
        """Waits for this many more acknowledgements."""
        goal = len(self.acknowledged) + count
        until(lambda: len(self.acknowledged) >= goal or any(each.done() for each in self._sending))

    def _send(self):
        while not self._stopping.is_set() and (number := next(self._numbers)) < self.most:
            while not self._delivered(number):
                assert time.monotonic() < self._deadline
                time.sleep(0.05)
            self.acknowledged.append(number)

    def _delivered(self, number):
        try:
            response = self.api.response(batch(number), key=str(number))
        except httpx.TransportError:
            self.cut_off += 1
            return False
        if response.status_code == 503:
            self.refusals.append(response)
            return False
        return ok(response)
