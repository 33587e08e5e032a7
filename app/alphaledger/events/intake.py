"""Take requests with events or exposures: check each by itself, and store those that pass together."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection

from alphaledger import metrics
from alphaledger.assignment.verification import Verifier
from alphaledger.context import Service, now
from alphaledger.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    TooFrequent,
    TooLarge,
    Unavailable,
)
from alphaledger.events import refusal_store, refused, store
from alphaledger.events.log import Addition, AppendResult, Log
from alphaledger.events.refused import RefusedRow
from alphaledger.experiments import records
from alphaledger.http.idempotency import KeyedWrite
from alphaledger.ingest.admission import FUTURE_ALLOWANCE
from alphaledger.people import store as token_store
from alphaledger.people.access import Caller, authorized, digest
from alphaledger.schemas.token import HOLDS
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Limits, quoted
from alphaledger.tables.events import (
    EVENTS,
    PROPERTIES_BYTES,
    TOO_MANY_BYTES,
    EventRow,
    EventRows,
    RowRules,
    Variants,
    read_event_rows,
    with_row_ids,
)

BURST_SECONDS = 10
APP_BYTES = 5 * 2**20
"""The most that a token from an app may send at once, unpacked. RudderStack's batches reach 4 MiB."""
REQUEST_ROWS, REQUEST_BYTES = 1_000_000, 64 * 2**20
"""The most that any token may send at once, unpacked. Other senders wait while it is stored."""
BYTES_PER_EVENT = 1000
"""Against the rate limit, a request counts as its events or as its size in these, whichever is more."""
APP_NAMES, MOST_NAMES = 2000, 10_000
"""How many event names there may be. An app's token stops earlier, which leaves room for servers."""
LONGEST_REASON = 500


class RateLimiter:
    """A token bucket for each API token. A request is admitted unless it is empty, and may overdraw it."""

    def __init__(self, per_second: float) -> None:
        self._rate, self._lock = per_second, threading.Lock()
        self._full_at: dict[str, float] = {}

    def seconds_to_wait(self, token: str) -> int:
        return max(0, ceil(self._full_at.get(token, 0) - BURST_SECONDS - time.monotonic()))

    def spend(self, token: str, events: int) -> None:
        with self._lock:
            self._full_at[token] = max(self._full_at.get(token, 0), time.monotonic()) + events / self._rate


def is_app(caller: Caller) -> bool:
    """Say whether the token is of the kind that ships in an app, where anybody can read it."""
    return "read" not in HOLDS[caller.scope]


@dataclass
class Sender:
    """An authenticated token, with the rules for the rows that it may send."""

    caller: Caller
    connection: Connection
    limits: Limits
    known_names: set[str]
    """The event names that this process has found stored."""
    verifiers: dict[int, Verifier] = field(default_factory=dict)  # By the stream of an assigned experiment.
    _exposures: dict[str, RowRules | Refusal] = field(default_factory=dict)
    _new_names: set[str] = field(default_factory=set)

    @property
    def is_app(self) -> bool:
        return is_app(self.caller)

    def events(self) -> RowRules:
        if self.caller.ledgers is not None:
            raise Forbidden(
                "every experiment shares the events, so a token that is tied to ledgers can't send any"
            )
        return RowRules(EVENTS, now() + FUTURE_ALLOWANCE)

    def exposures(self, id: str) -> RowRules:
        if id not in self._exposures:
            try:
                self._exposures[id] = self._shape(id)
            except Refusal as refusal:
                self._exposures[id] = refusal
        if isinstance(found := self._exposures[id], Refusal):
            raise found.with_traceback(None)
        return found

    def _shape(self, id: str) -> RowRules:
        head = records.head(self.connection, self.caller, id)
        design = head.setup.design
        if head.row.status == "draft":
            raise records.not_started(id)
        if head.row.status == "finalized":
            raise records.finalized(id, "it takes no more exposures")
        if not design.feeding.joins:
            raise Conflict(f'"{id}" takes no exposures; for that, its design must state "feed": "events"')
        if design.assignment:
            self.verifiers[head.number] = Verifier(head.setup)
        listed = "" if self.is_app else f" ({', '.join(design.variants)})"
        deleted_through = store.state(self.connection).deleted_through
        return RowRules(
            head.number, now() + FUTURE_ALLOWANCE, Variants.of(design), f' of "{id}"{listed}', deleted_through
        )

    def admitted(self, row: EventRow) -> EventRow:
        """Refuse a single row that is too large, or whose name is one too many."""
        if row.properties and len(row.properties.encode()) > PROPERTIES_BYTES:
            raise Invalid(f"{quoted(row.name)} was not stored: {TOO_MANY_BYTES}")
        if row.stream == EVENTS:
            self.admit_names([row.name])
        return row

    def admit_names(self, names: Iterable[str]) -> None:
        """Refuse new event names past the limit, unless a running experiment counts them."""
        if not (new := set(names) - self.known_names - self._new_names):
            return
        limit = APP_NAMES if self.is_app else MOST_NAMES
        if len(new) <= MOST_NAMES:
            self.known_names |= store.known_names(self.connection, new)
            new = {
                name for name in new - self.known_names if refused.EVENT + name not in self._counted_events
            }
        if new and self._stored_names + len(self._new_names) + len(new) > limit:
            raise Invalid(
                f"the event {quoted(min(new))} is new, and this token may not take the number of event names"
                f" past {limit:,}. Put ids and addresses in properties, and not in an event's name"
            )
        self._new_names |= new

    @cached_property
    def _stored_names(self) -> int:
        return store.count_names(self.connection, MOST_NAMES)

    def may_be_charged(self, subject: str) -> bool:
        """Say whether some experiment would have counted such rows from this token."""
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


class RefusedMessage(NamedTuple):
    """A message that was refused, in a protocol that keeps the rest of its batch."""

    reason: str
    rows: list[RefusedRow]
    code: str = "invalid"


class ReadResult(NamedTuple):
    entries: EventRows
    dropped: Sequence[RefusedMessage] = ()


class RowIds(NamedTuple):
    """A table's name and the position in it of a request's first row, which identify events without ids."""

    table: str
    first: int = 0


class EventRequest(NamedTuple):
    """A request's token and body, with the functions that read its protocol."""

    secret: str
    body: Body
    read: Callable[[Sender, Body], ReadResult]
    salvage: Callable[[Body, Limits], pl.DataFrame]  # Reads what it can of a body that was refused.
    path: str
    key: str | None = None
    row_ids: RowIds | None = None
    app_bytes: int = APP_BYTES


@dataclass(frozen=True)
class ParsedRequest:
    """A request that has passed its checks, and waits to be stored."""

    request: EventRequest
    sender: Sender
    addition: Addition

    @property
    def memory(self) -> int:
        return max(len(self.request.body.data), _size(self.addition.entries))


@dataclass
class _RefusalLog:
    """The reasons and rows to store about the refusals of a group of requests."""

    reasons: Counter[str] = field(default_factory=Counter)
    rows: list[pl.DataFrame] = field(default_factory=list)

    def add(self, request: EventRequest, reason: str, code: str, extent: str) -> str:
        metrics.REFUSALS.labels(code, extent).inc()
        self.reasons[located := f"{request.path}: {reason}"[:LONGEST_REASON]] += 1
        return located

    def charge(self, sender: Sender, rows: pl.DataFrame) -> None:
        if subjects := list(filter(sender.may_be_charged, rows["subject"].drop_nulls().unique())):
            self.rows.append(refused.sample(rows.filter(pl.col("subject").is_in(subjects))))


def read_events(sender: Sender, body: Body) -> ReadResult:
    rows = read_event_rows(body, sender.events(), sender.limits)
    sender.admit_names((row.name for row in rows) if isinstance(rows, list) else rows["name"].unique())
    return ReadResult(rows)


def read_exposures(id: str, sender: Sender, body: Body) -> ReadResult:
    rules = sender.exposures(id)
    rows, verifier = read_event_rows(body, rules, sender.limits), sender.verifiers.get(rules.stream)
    return ReadResult(verifier.of_table(rows) if verifier else rows)


class Intake:
    """Checks and stores requests. Any thread may `parse`, but only one at a time may `store`."""

    def __init__(self, service: Service) -> None:
        self._service, self._log = service, Log(service)
        self._known_names: set[str] = set()
        self._rates = RateLimiter(service.settings.events_per_second)
        # Requests over the rate limit are still read to record their rows, so that has a limit of its own.
        self._salvage_rates = RateLimiter(service.settings.events_per_second)

    def take(self, requests: Sequence[EventRequest]) -> list[AppendResult | Refusal]:
        """Parse and store the requests, and return each one's outcome after the commit."""
        parsed = self.parse(requests)
        stored = iter(self.store([each for each in parsed if isinstance(each, ParsedRequest)]))
        return [next(stored) if isinstance(each, ParsedRequest) else each for each in parsed]

    def parse(self, requests: Sequence[EventRequest]) -> list[ParsedRequest | Refusal]:
        """Check each request by itself, and record what is refused."""
        senders, outcomes, refusal_log = dict[str, Sender](), list[ParsedRequest | Refusal](), _RefusalLog()
        with self._service.database.read() as connection:
            for request in requests:
                sender = senders.get(request.secret)
                try:
                    sender = senders[request.secret] = sender or self._sender(connection, request.secret)
                    outcomes.append(ParsedRequest(request, sender, self._read(sender, request, refusal_log)))
                except Refusal as refusal:
                    outcomes.append(refusal.with_traceback(None))
                    if sender and not isinstance(refusal, Unavailable):
                        self._log_whole_request(sender, request, refusal, refusal_log)
        # Refusals are stored first, so that no refresh sees the rest of a batch without its losses.
        self._record(refusal_log)
        return outcomes

    def store(self, requests: Sequence[ParsedRequest]) -> list[AppendResult | Refusal]:
        """Add the requests' rows to the log in one commit."""
        additions = [each.addition for each in requests if len(each.addition.entries)]
        added = iter(self._log.append(additions) if additions else [])
        outcomes: list[AppendResult | Refusal] = [
            next(added) if len(each.addition.entries) else AppendResult(0, 0) for each in requests
        ]
        refusal_log = _RefusalLog()
        for each, outcome in zip(requests, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                with self._service.database.read() as connection:
                    self._log_whole_request(
                        replace(each.sender, connection=connection), each.request, outcome, refusal_log
                    )
        self._record(refusal_log)
        return outcomes

    def _sender(self, connection: Connection, secret: str) -> Sender:
        settings = self._service.settings
        caller = authorized(token_store.by_hash(connection, digest(secret)), "events")
        size = min(settings.max_decompressed_bytes, APP_BYTES if is_app(caller) else REQUEST_BYTES)
        return Sender(
            caller, connection, Limits(min(settings.max_rows, REQUEST_ROWS), size), self._known_names
        )

    def _read(self, sender: Sender, request: EventRequest, refusal_log: _RefusalLog) -> Addition:
        if sender.is_app and (wait := self._rates.seconds_to_wait(request.secret)):
            rate = self._service.settings.events_per_second
            limit = f"{rate:,g} events a second, and {rate * BYTES_PER_EVENT:,.0f} bytes"
            raise TooFrequent(f'a token with the scope "events" may send {limit} a second', wait)
        cost = _cost_of_body(request) if sender.is_app else 0
        try:
            if sender.is_app and len(request.body.data) > request.app_bytes:
                raise TooLarge(f"the body is larger than {request.app_bytes:,} bytes; send it in parts")
            entries, dropped = request.read(sender, request.body)
            cost = max(cost, len(entries) + len(dropped), _size(entries) // BYTES_PER_EVENT)
        finally:
            if sender.is_app:
                self._rates.spend(request.secret, cost)
        reasons = [refusal_log.add(request, each.reason, each.code, "message") for each in dropped]
        if rows := [row for each in dropped for row in each.rows]:
            of_rows = [reason for reason, each in zip(reasons, dropped, strict=True) for _ in each.rows]
            refusal_log.charge(sender, refused.as_frame(rows).with_columns(reason=pl.Series(of_rows)))
        if request.row_ids:
            entries = with_row_ids(entries, *request.row_ids)
        if not request.key:
            return Addition(entries)
        if not request.row_ids and _lacks_event_ids(entries):  # Ids make a retry known under any token.
            entries = with_row_ids(entries, request.body.digest(request.key, sender.limits.bytes), 0)
        # The digest is made as release 0.2.0 made it, since the log still holds that release's digests.
        fingerprint = request.body.digest(
            f"\0{digest(request.secret)} {request.path} {request.key}", sender.limits.bytes
        )
        return Addition(entries, KeyedWrite(request.secret, f"POST {request.path}", request.key, fingerprint))

    def _log_whole_request(
        self, sender: Sender, request: EventRequest, refusal: Refusal, refusal_log: _RefusalLog
    ) -> None:
        reason = refusal_log.add(request, str(refusal), refusal.code, "request")
        is_over_rate = isinstance(refusal, TooFrequent)
        if isinstance(refusal, TooLarge) or (
            is_over_rate and self._salvage_rates.seconds_to_wait(request.secret)
        ):
            return
        rows = request.salvage(request.body, sender.limits)
        if is_over_rate:
            self._salvage_rates.spend(request.secret, max(rows.height, _cost_of_body(request)))
        refusal_log.charge(sender, rows.with_columns(reason=pl.lit(reason)))

    def _record(self, refusal_log: _RefusalLog) -> None:
        if refusal_log.reasons:
            with self._service.database.write() as connection:
                refusal_store.add(connection, refusal_log.reasons, now())
                if refusal_log.rows:
                    refused.store(connection, pl.concat(refusal_log.rows))


def _cost_of_body(request: EventRequest) -> int:
    """Return how many events a body counts as by its unpacked size, even if it is refused."""
    try:
        size = sum(map(len, request.body.blocks(request.app_bytes)))
    except Refusal:
        size = request.app_bytes
    return 1 + size // BYTES_PER_EVENT


def _size(entries: EventRows) -> int:
    if isinstance(entries, list):
        return sum(len(row.unit) + len(row.name) + len(row.properties or "") for row in entries)
    return int(entries.estimated_size())


def _lacks_event_ids(entries: EventRows) -> bool:
    if isinstance(entries, list):
        return any(each.stream == EVENTS and not each.id for each in entries)
    return bool(((entries["stream"] == EVENTS) & entries["id"].is_null()).any())
