"""Take requests with events or exposures: check each by itself, and store those that pass together."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from alphaledger.errors import Conflict, Forbidden, Refusal, TooLarge, Unavailable
from alphaledger.events.log import Added, Addition, Key, Log
from alphaledger.events.rates import Rates
from alphaledger.events.sought import numeric_properties
from alphaledger.schemas.token import HOLDS
from alphaledger.service import records
from alphaledger.service.access import Caller, authorized, digest
from alphaledger.service.admission import AHEAD
from alphaledger.service.context import Service, now
from alphaledger.store import chunks, refreshes, refusals
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Limits
from alphaledger.tables.events import EVENTS, Entries, Shape, read_entries

APP_BYTES = 5 * 2**20
"""The most that a token from an app may send at once, unpacked. RudderStack's batches reach 4 MiB."""
DEFINITIONS_SECONDS = 5
LONGEST_REASON = 500

log = logging.getLogger(__name__)


def is_app(caller: Caller) -> bool:
    """Whether anybody may have the token."""
    return "read" not in HOLDS[caller.scope]


@dataclass
class Sender:
    """A token, as its requests are read."""

    caller: Caller
    connection: Connection
    limits: Limits
    numeric: Mapping[str, set[str]]
    _exposures: dict[str, Shape | Refusal] = field(default_factory=dict)

    @property
    def is_app(self) -> bool:
        return is_app(self.caller)

    def events(self) -> Shape:
        if self.caller.ledgers is not None:
            raise Forbidden(
                "every experiment shares the events, so a token that is tied to ledgers can't send any"
            )
        return Shape(EVENTS, now() + AHEAD, self.numeric)

    def exposures(self, id: str) -> Shape:
        if id not in self._exposures:
            try:
                self._exposures[id] = self._shape(id)
            except Refusal as refusal:
                self._exposures[id] = refusal
        if isinstance(found := self._exposures[id], Refusal):
            raise found.with_traceback(None)
        return found

    def _shape(self, id: str) -> Shape:
        head = records.head(self.connection, self.caller, id)
        design = head.setup.design
        if head.row.status == "draft":
            raise records.not_started(id)
        if head.row.status == "finalized":
            raise records.finalized(id, "it takes no more exposures")
        if head.row.status != "running":
            raise Conflict(f'"{id}" has not started, so it takes no exposures yet')
        if not design.feeding.joins:
            raise Conflict(f'"{id}" takes no exposures; for that, its design must state "feed": "events"')
        listed = "" if self.is_app else f" ({', '.join(design.variants)})"
        deleted_through = chunks.log(self.connection).deleted_through
        return Shape(head.number, now() + AHEAD, {}, design.variants, f' of "{id}"{listed}', deleted_through)


class Found(NamedTuple):
    entries: Entries
    refused: Sequence[str] = ()  # Why parts were left out, where a protocol wants the rest to be kept.


class Offer(NamedTuple):
    """One request."""

    secret: str
    body: Body
    read: Callable[[Sender, Body], Found]
    place: str  # Its path.
    key: str | None = None


def read_events(sender: Sender, body: Body) -> Found:
    return Found(read_entries(body, sender.events(), sender.limits))


def read_exposures(id: str, sender: Sender, body: Body) -> Found:
    return Found(read_entries(body, sender.exposures(id), sender.limits))


class Intake:
    """One for each process."""

    def __init__(self, service: Service) -> None:
        self._service, self._log = service, Log(service)
        self._rates = Rates(service.settings.events_per_second)
        self._numeric: tuple[object, dict[str, set[str]]] = None, {}
        self._refused, self._refused_lock = Counter[str](), threading.Lock()

    def take(self, offers: Sequence[Offer]) -> list[Added | Refusal]:
        """Each one's outcome, once all that is taken has been committed."""
        senders: dict[str, Sender] = {}
        outcomes: list[Added | Refusal] = [Added(0, 0)] * len(offers)
        additions: dict[int, Addition] = {}
        with self._service.database.read() as connection:
            for at, offer in enumerate(offers):
                try:
                    if offer.secret not in senders:
                        senders[offer.secret] = self._sender(connection, offer.secret)
                    if len((addition := self._read(senders[offer.secret], offer)).entries):
                        additions[at] = addition
                except Refusal as refusal:
                    outcomes[at] = refusal.with_traceback(None)
        if additions:
            for at, added in zip(additions, self._log.append(list(additions.values())), strict=True):
                outcomes[at] = added
        for offer, outcome in zip(offers, outcomes, strict=True):
            if isinstance(outcome, Refusal) and offer.secret in senders:
                self._note(offer, [str(outcome)])
        self._store_refusals(now())
        return outcomes

    def _sender(self, connection: Connection, secret: str) -> Sender:
        grant, definitions = refreshes.grant_and_version(connection, digest(secret))
        settings, caller = self._service.settings, authorized(grant, "events")
        version = definitions, time.monotonic() // DEFINITIONS_SECONDS
        if version != self._numeric[0]:
            self._numeric = version, numeric_properties(connection)
        sender = Sender(
            caller, connection, Limits(settings.max_rows, settings.max_decompressed_bytes), self._numeric[1]
        )
        if sender.is_app:
            sender.limits = Limits(settings.max_rows, min(APP_BYTES, settings.max_decompressed_bytes))
        return sender

    def _read(self, sender: Sender, offer: Offer) -> Addition:
        if sender.is_app:
            self._rates.admit(offer.secret)
        # A body that is refused has cost work too.
        cost = 1 + len(offer.body.data) // 1000
        try:
            if len(offer.body.data) > sender.limits.bytes:
                raise TooLarge(f"the body is larger than {sender.limits.bytes:,} bytes; send it in parts")
            found = offer.read(sender, offer.body)
            cost = max(1, len(found.entries) + len(found.refused))
        finally:
            if sender.is_app:
                self._rates.spend(offer.secret, cost)
        self._note(offer, found.refused)
        if not offer.key:
            return Addition(found.entries)
        key = f"\0{digest(offer.secret)} {offer.place} {offer.key}"
        return Addition(found.entries, Key(key, offer.body.digest(key, sender.limits.bytes)))

    def _note(self, offer: Offer, reasons: Sequence[str]) -> None:
        if reasons:
            with self._refused_lock:
                self._refused.update(f"{offer.place}: {reason}"[:LONGEST_REASON] for reason in reasons)

    def _store_refusals(self, time: datetime) -> None:
        """They are a help and no promise, so trouble with them fails no request."""
        with self._refused_lock:
            counts, self._refused = self._refused, Counter()
        if counts:
            try:
                with self._service.database.write() as connection:
                    refusals.add(connection, counts, time)
            except Unavailable as error:
                log.warning("the reasons for some refusals were not stored: %s", error)
