"""The SDK payload, which each replica keeps in memory and goes on serving while it has no database."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Self

from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from alphaledger.assignment import store
from alphaledger.assignment.features import Feature, definition
from alphaledger.context import Service, now
from alphaledger.errors import Forbidden, Unauthenticated, Unavailable
from alphaledger.people.access import Caller, authenticate

RELOAD_SECONDS = 1
PATIENCE_SECONDS = 0.8
"""How long a request waits for an edit to be loaded. The lines to paste give up after a second."""
# The origin is allowed for every request, since some CDNs ignore `Vary`.
HEADERS = {"Cache-Control": "public, max-age=10, stale-if-error=86400", "Access-Control-Allow-Origin": "*"}


@dataclass(frozen=True)
class Payload:
    date: datetime
    etag: str
    whole: Response
    unchanged: Response

    @classmethod
    def of(cls, features: list[Feature], date: datetime, time: datetime) -> Self:
        holdouts = [each for each in features if each.holdout_of]
        definitions = {each.id: definition(each, holdouts, time) for each in features}
        body = to_json({"features": definitions, "dateUpdated": date})
        etag = f'"{sha256(body).hexdigest()[:32]}"'
        headers = HEADERS | {"ETag": etag}
        return cls(date, etag, Response(body, 200, headers, "application/json"), Response(None, 304, headers))


class Payloads:
    """The payload of each key that this process has been asked for. A job calls `reload`."""

    def __init__(self, service: Service) -> None:
        self._service, self._reloading = service, threading.Lock()
        self._by_key: dict[str, Payload] = {}
        self._by_ledgers: dict[frozenset[str] | None, Payload] = {}
        self._used_keys: set[str] = set()  # Since the last reload.
        self._revision: store.Revision | None = None
        self._features: list[Feature] = []
        self._edits = self._edits_loaded = 0
        self._catching_up: asyncio.Task[None] | None = None

    def expire(self) -> None:
        """Note that this process has carried out an edit, which its next payload has to show."""
        self._edits += 1

    async def get(self, key: str) -> Payload:
        """Return the current payload, or the key's last one if the database does not answer in time."""
        if key in self._by_key and self._edits != self._edits_loaded:
            await self._catch_up()
        payload = self._by_key.get(key) or await run_in_threadpool(self._add, key)
        self._used_keys.add(key)
        return payload

    async def _catch_up(self) -> None:
        """Wait briefly for a reload, which requests share, so that a hung database holds only one thread."""
        edits = self._edits
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while self._edits_loaded < edits:
                    if not self._catching_up or self._catching_up.done():
                        self._catching_up = asyncio.create_task(run_in_threadpool(self._try_to_reload))
                    await asyncio.shield(self._catching_up)

    def _try_to_reload(self) -> None:
        with suppress(Unavailable):  # The job logs the outage.
            self.reload()

    def _add(self, key: str) -> Payload:
        caller = self._caller(key)
        with self._reloading:
            self._read_features()
            payload = self._by_key[key] = self._payload(caller)
        return payload

    def reload(self) -> None:
        """Take up what any process has changed, and forget the keys that are no longer valid."""
        with self._reloading:
            edits, used, self._used_keys = self._edits, self._used_keys, set()
            try:
                if self._by_key:
                    self._read_features()
                for key in list(self._by_key):
                    try:
                        self._by_key[key] = self._payload(self._caller(key, key in used))
                    except (Unauthenticated, Forbidden):
                        del self._by_key[key]
            finally:
                self._edits_loaded = edits  # After a failure the job tries again, and no request waits.

    def _caller(self, key: str, is_use: bool = True) -> Caller:
        caller = authenticate(self._service, key, "events", is_use)
        if caller.scope != "events":
            raise Forbidden('an SDK\'s key is public, so it has to be a token with the scope "events" alone')
        return caller

    def _read_features(self) -> None:
        with self._service.database.snapshot() as connection:
            if (revision := store.revision(connection)) != self._revision:
                self._features, self._revision, self._by_ledgers = store.listing(connection), revision, {}

    def _payload(self, caller: Caller) -> Payload:
        assert self._revision
        time = now()
        # An experiment whose start has come changes the payload without any write.
        date = self._revision.date(*(f.starts for f in self._features if f.starts and f.starts <= time))
        payload = self._by_ledgers.get(caller.ledgers)
        if payload is None or payload.date != date:
            reached = [each for each in self._features if caller.reaches(each.ledger)]
            payload = self._by_ledgers[caller.ledgers] = Payload.of(reached, date, time)
        return payload
