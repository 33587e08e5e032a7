"""The SDK payload, which each replica keeps in memory and goes on serving while it has no database."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Self

from pydantic_core import to_json

from alphaledger.assignment import store
from alphaledger.assignment.features import Feature, definition
from alphaledger.context import Service, now
from alphaledger.errors import Forbidden, Unauthenticated, Unavailable
from alphaledger.people.access import Caller, authenticate

RELOAD_SECONDS = 1
PATIENCE_SECONDS = 0.5
"""How long a request waits for a reload that is under way, before it gets the last payload."""
# The origin is allowed for every request, since some CDNs ignore `Vary`.
HEADERS = {"Cache-Control": "public, max-age=10, stale-if-error=86400", "Access-Control-Allow-Origin": "*"}


@dataclass(frozen=True)
class Payload:
    date: datetime
    body: bytes
    headers: dict[str, str]

    @classmethod
    def of(cls, features: list[Feature], date: datetime, time: datetime) -> Self:
        holdouts = [each for each in features if each.holdout_of]
        definitions = {each.id: definition(each, holdouts, time) for each in features}
        body = to_json({"features": definitions, "dateUpdated": date})
        return cls(date, body, HEADERS | {"ETag": f'"{sha256(body).hexdigest()[:32]}"'})


class Payloads:
    """The payload of each key that this replica has been asked for. A job calls `reload`."""

    def __init__(self, service: Service) -> None:
        self._service, self._reloading = service, threading.Lock()
        self._by_key: dict[str, Payload] = {}
        self._by_ledgers: dict[frozenset[str] | None, Payload] = {}
        self._revision: store.Revision | None = None
        self._features: list[Feature] = []
        self._edits = self._edits_loaded = 0

    def expire(self) -> None:
        """Note that this replica has carried out an edit, which its next payload has to show."""
        self._edits += 1

    def cached(self, key: str) -> Payload | None:
        return self._by_key.get(key) if self._edits == self._edits_loaded else None

    def load(self, key: str) -> Payload:
        """Return the current payload, or the key's last one if the database does not answer."""
        if key in self._by_key and self._reloading.acquire(timeout=PATIENCE_SECONDS):
            try:
                with suppress(Unavailable):
                    if self._edits != self._edits_loaded:
                        self._reload()
            finally:
                self._reloading.release()
        if payload := self._by_key.get(key):
            return payload
        caller = self._caller(key)
        with self._reloading:
            self._read_features()
            payload = self._by_key[key] = self._payload(caller)
        return payload

    def reload(self) -> None:
        """Take up what other processes have changed, and forget the keys that are no longer valid."""
        with self._reloading:
            self._reload()

    def _reload(self) -> None:
        edits = self._edits
        try:
            if self._by_key:
                self._read_features()
            for key in list(self._by_key):
                try:
                    self._by_key[key] = self._payload(self._caller(key))
                except (Unauthenticated, Forbidden):
                    del self._by_key[key]
        finally:
            self._edits_loaded = edits  # After a failure the job tries again, and no request waits for it.

    def _caller(self, key: str) -> Caller:
        caller = authenticate(self._service, key, "events")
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
