"""Take requests with events or exposures: check each by itself, and store those that pass together."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.errors import Conflict, Forbidden, NotFound, Refusal, TooFrequent, TooLarge, Unavailable
from alphaledger.events import chunks, refusals, refused
from alphaledger.events.log import Addition, AppendResult, Log
from alphaledger.events.refused import RefusedRow
from alphaledger.experiments import records
from alphaledger.http.idempotency import KeyedWrite
from alphaledger.ingest.admission import AHEAD
from alphaledger.people import store as token_store
from alphaledger.people.access import Caller, authorized, digest
from alphaledger.schemas.token import HOLDS
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Limits
from alphaledger.tables.events import EVENTS, EventRows, Shape, Variants, read_entries, with_row_ids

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


APP_BYTES = 5 * 2**20
"""The most that a token from an app may send at once, unpacked. RudderStack's batches reach 4 MiB."""
LONGEST_REASON = 500


def is_app(caller: Caller) -> bool:
    """Whether anybody may have the token."""
    return "read" not in HOLDS[caller.scope]


@dataclass
class Sender:
    """A token, as its requests are read."""

    caller: Caller
    connection: Connection
    limits: Limits
    _exposures: dict[str, Shape | Refusal] = field(default_factory=dict)

    @property
    def is_app(self) -> bool:
        return is_app(self.caller)

    def events(self) -> Shape:
        if self.caller.ledgers is not None:
            raise Forbidden(
                "every experiment shares the events, so a token that is tied to ledgers can't send any"
            )
        return Shape(EVENTS, now() + AHEAD)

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
        return Shape(head.number, now() + AHEAD, Variants.of(design), f' of "{id}"{listed}', deleted_through)

    def may_be_charged(self, subject: str) -> bool:
        """Whether some experiment would have counted such rows from this token."""
        if subject.startswith(refused.EVENT):
            return self.caller.ledgers is None and subject in self._counted_events
        try:
            head = records.head(self.connection, self.caller, subject.removeprefix(refused.EXPOSURES))
        except NotFound:
            return False
        return head.row.status != "finalized" and head.setup.design.feeding.joins

    @cached_property
    def _counted_events(self) -> set[str]:
        return refused.counted_events(self.connection)


class Dropped(NamedTuple):
    """A message that was refused, where a protocol wants the rest of its batch to be kept."""

    reason: str
    rows: list[RefusedRow]


class Found(NamedTuple):
    entries: EventRows
    dropped: Sequence[Dropped] = ()


class RowIds(NamedTuple):
    """Names a table, and the place in it of a request's first row. Events without ids are known by these."""

    table: str
    first: int = 0


class EventRequest(NamedTuple):
    """One request."""

    secret: str
    body: Body
    read: Callable[[Sender, Body], Found]
    salvage: Callable[[Body, Limits], pl.DataFrame]  # Reads what it can of a body that was refused.
    place: str  # Its path.
    key: str | None = None
    row_ids: RowIds | None = None


@dataclass(frozen=True)
class Parsed:
    """A request that has passed its checks, and waits to be stored."""

    offer: EventRequest
    sender: Sender
    addition: Addition

    @property
    def memory(self) -> int:
        entries = self.addition.entries
        return len(self.offer.body.data) if isinstance(entries, list) else int(entries.estimated_size())


@dataclass
class _Refusals:
    """What is to be stored about the refusals of some requests."""

    reasons: Counter[str] = field(default_factory=Counter)
    rows: list[pl.DataFrame] = field(default_factory=list)

    def add(self, offer: EventRequest, reason: str) -> str:
        self.reasons[worded := f"{offer.place}: {reason}"[:LONGEST_REASON]] += 1
        return worded

    def charge(self, sender: Sender, rows: pl.DataFrame) -> None:
        if subjects := list(filter(sender.may_be_charged, rows["subject"].drop_nulls().unique())):
            self.rows.append(refused.sample(rows.filter(pl.col("subject").is_in(subjects))))


def read_events(sender: Sender, body: Body) -> Found:
    return Found(read_entries(body, sender.events(), sender.limits))


def read_exposures(id: str, sender: Sender, body: Body) -> Found:
    return Found(read_entries(body, sender.exposures(id), sender.limits))


class Intake:
    """There is one for each process. Any thread may `parse`, but only one at a time may `store`."""

    def __init__(self, service: Service) -> None:
        self._service, self._log = service, Log(service)
        self._rates = Rates(service.settings.events_per_second)
        # Reading what was refused for its rate is work too, and is limited to as much again.
        self._salvage_rates = Rates(service.settings.events_per_second)

    def take(self, offers: Sequence[EventRequest]) -> list[AppendResult | Refusal]:
        """Give each request's outcome, once all that is taken has been committed."""
        parsed = self.parse(offers)
        stored = iter(self.store([each for each in parsed if isinstance(each, Parsed)]))
        return [next(stored) if isinstance(each, Parsed) else each for each in parsed]

    def parse(self, offers: Sequence[EventRequest]) -> list[Parsed | Refusal]:
        """Check each request by itself, and record what is refused."""
        senders, outcomes, noted = dict[str, Sender](), list[Parsed | Refusal](), _Refusals()
        with self._service.database.read() as connection:
            for offer in offers:
                sender = senders.get(offer.secret)
                try:
                    sender = senders[offer.secret] = sender or self._sender(connection, offer.secret)
                    outcomes.append(Parsed(offer, sender, self._read(sender, offer, noted)))
                except Refusal as refusal:
                    outcomes.append(refusal.with_traceback(None))
                    if sender and not isinstance(refusal, Unavailable):
                        self._note_whole(sender, offer, refusal, noted)
        # They are stored before the rows, so that no refresh sees the rest of a batch without its losses.
        self._record(noted)
        return outcomes

    def store(self, requests: Sequence[Parsed]) -> list[AppendResult | Refusal]:
        """Add the requests' rows to the log in one commit."""
        additions = [each.addition for each in requests if len(each.addition.entries)]
        added = iter(self._log.append(additions) if additions else [])
        outcomes: list[AppendResult | Refusal] = [
            next(added) if len(each.addition.entries) else AppendResult(0, 0) for each in requests
        ]
        noted = _Refusals()
        for each, outcome in zip(requests, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                with self._service.database.read() as connection:
                    self._note_whole(replace(each.sender, connection=connection), each.offer, outcome, noted)
        self._record(noted)
        return outcomes

    def _sender(self, connection: Connection, secret: str) -> Sender:
        settings = self._service.settings
        caller = authorized(token_store.by_hash(connection, digest(secret)), "events")
        size = settings.max_decompressed_bytes
        return Sender(
            caller, connection, Limits(settings.max_rows, min(APP_BYTES, size) if is_app(caller) else size)
        )

    def _read(self, sender: Sender, offer: EventRequest, noted: _Refusals) -> Addition:
        if sender.is_app:
            self._rates.admit(offer.secret)
        cost = _cost_of_refusal(offer)
        try:
            if len(offer.body.data) > sender.limits.bytes:
                raise TooLarge(f"the body is larger than {sender.limits.bytes:,} bytes; send it in parts")
            entries, dropped = offer.read(sender, offer.body)
            cost = max(1, len(entries) + len(dropped))
        finally:
            if sender.is_app:
                self._rates.spend(offer.secret, cost)
        reasons = [noted.add(offer, each.reason) for each in dropped]
        if rows := [row for each in dropped for row in each.rows]:
            of_rows = [reason for reason, each in zip(reasons, dropped, strict=True) for _ in each.rows]
            noted.charge(sender, refused.as_frame(rows).with_columns(reason=pl.Series(of_rows)))
        if offer.row_ids:
            entries = with_row_ids(entries, *offer.row_ids)
        if not offer.key:
            return Addition(entries)
        if not offer.row_ids and _lacks_event_ids(entries):  # So a retry is known under any token.
            entries = with_row_ids(entries, offer.body.digest(offer.key, sender.limits.bytes), 0)
        # The digest is made as release 0.2.0 made it, since the log still holds that release's digests.
        said = offer.body.digest(f"\0{digest(offer.secret)} {offer.place} {offer.key}", sender.limits.bytes)
        return Addition(entries, KeyedWrite(offer.secret, f"POST {offer.place}", offer.key, said))

    def _note_whole(self, sender: Sender, offer: EventRequest, refusal: Refusal, noted: _Refusals) -> None:
        reason = noted.add(offer, str(refusal))
        if isinstance(refusal, TooLarge):
            return
        is_over_rate = isinstance(refusal, TooFrequent)
        if is_over_rate:
            try:
                self._salvage_rates.admit(offer.secret)
            except TooFrequent:
                return
        rows = offer.salvage(offer.body, sender.limits)
        if is_over_rate:
            self._salvage_rates.spend(offer.secret, max(rows.height, _cost_of_refusal(offer)))
        noted.charge(sender, rows.with_columns(reason=pl.lit(reason)))

    def _record(self, noted: _Refusals) -> None:
        if noted.reasons:
            with self._service.database.write() as connection:
                refusals.add(connection, noted.reasons, now())
                if noted.rows:
                    refused.store(connection, pl.concat(noted.rows))


def _cost_of_refusal(offer: EventRequest) -> int:
    """In events. A body that is refused has cost work too."""
    return 1 + len(offer.body.data) // 1000


def _lacks_event_ids(entries: EventRows) -> bool:
    if isinstance(entries, list):
        return any(each.stream == EVENTS and not each.id for each in entries)
    return bool(((entries["stream"] == EVENTS) & entries["id"].is_null()).any())
