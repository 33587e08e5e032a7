"""Turn messages of Segment's protocol, which RudderStack speaks too, into events, exposures and links."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

import polars as pl

from alphaledger.errors import Forbidden, Invalid, Refusal, TooLarge, Unavailable
from alphaledger.events import refused
from alphaledger.events.identities import ANONYMOUS_ID, link_id
from alphaledger.events.intake import ReadResult, RefusedMessage, Sender
from alphaledger.events.refused import RefusedRow
from alphaledger.events.segment_exposures import exposure_in, is_ordinary_event, resolve
from alphaledger.schemas.token import HOLDS
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Limits, quoted
from alphaledger.tables.events import (
    EVENTS,
    LINKS,
    LONGEST_NAME,
    LONGEST_UNIT,
    MOST_PROPERTIES,
    EventRow,
    RowRules,
    as_text,
    packed,
    property_key,
)

Message = Mapping[str, Any]

TYPES = "track", "identify", "alias", "page", "screen", "group"
DELETION = "delete"
BATCH_BYTES = 16 * 2**20
"""The most that a batch may hold, unpacked. Segment's webhooks send up to 4,000 messages at once."""
# These bound the memory that a batch takes once it is parsed.
MOST_MESSAGES, MOST_BRACKETS, MESSAGE_PROPERTIES = 25_000, 1_000_000, 5 * MOST_PROPERTIES
# Flattening repeats the names of nested objects, and each exposure repeats its batch's context.
MOST_PROPERTY_BYTES = 2 * BATCH_BYTES
CONTEXT_FIELDS = (
    "userAgent",
    "locale",
    "timezone",
    "app.version",
    "os.name",
    "device.type",
    "device.manufacturer",
    "location.country",
    "campaign.source",
    "campaign.medium",
    "campaign.name",
    "page.path",
)
"""An exposure keeps these for segments and exclusions. None of them names a person or a device."""
# The names of the libraries that run on servers, such as analytics-node and Analytics.NET.
_SERVER_LIBRARY = re.compile(r"\b(node|python|go|java|ruby|php|net|rust)\b", re.IGNORECASE)
LONGEST_CONTEXT = 300
FLATTENED_LEVELS, MOST_LEVELS = 3, 100
# Trackers send these for a user that they don't know. As ids, they would make all such users one unit.
PLACEHOLDER_IDS = {"null", "undefined", "none", "nan", "anonymous", "00000000-0000-0000-0000-000000000000"}


def parsed(body: Body, limit: int) -> Any:
    """Parse with `json`, which accepts NaN and lone surrogates. Trackers send both in good batches."""
    data = b"".join(body.blocks(limit))
    if data.count(b"{") + data.count(b"[") > MOST_BRACKETS:
        raise TooLarge(f"the body holds more than {MOST_BRACKETS:,} objects and arrays; send smaller batches")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the body is not JSON ({error})") from None
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MOST_LEVELS):
        values = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [value for value in values if isinstance(value, (dict, list))]):
            return document
    raise Invalid(f"the body is nested more than {MOST_LEVELS} levels deep")


def write_key(document: Any) -> str | None:
    first = document[0] if isinstance(document, list) and document else document
    return _text(first.get("writeKey")) if isinstance(first, dict) else None


def read(
    route: str, received: datetime, sender: Sender, body: Body, erase: Callable[[str], None] | None = None
) -> ReadResult:
    """Read a batch, refusing bad messages one by one. `route` is the type of those that state none.

    `erase` is given the user of each deletion that the sender may ask for.
    """
    envelope, messages = _batch(body)
    entries, dropped, forbidden = list[EventRow](), [], list[Forbidden]()
    property_bytes = 0
    for message in messages:
        try:
            if not isinstance(message, dict):
                raise Invalid("a message is not a JSON object")
            kind = _text(message.get("type")) or route
            if kind == DELETION and erase:
                erase(_user_to_erase(message, sender))
            else:
                # A link is kept even if the event that it came with is refused.
                for row in _entries(message, envelope, kind, _time(message, envelope, received), sender):
                    entries.append(row)
                    property_bytes += len(row.properties or "")
        except Unavailable:
            raise
        except Refusal as refusal:
            if isinstance(refusal, Forbidden):
                forbidden.append(refusal.with_traceback(None))
            rows = _refused_rows(message, envelope, route, received)
            dropped.append(RefusedMessage(str(refusal), rows, refusal.code))
        if property_bytes > MOST_PROPERTY_BYTES:
            raise TooLarge(
                f"the properties take more than {MOST_PROPERTY_BYTES:,} bytes; send smaller batches"
            )
    # Libraries discard a batch on 403, so that is the answer only if the token may send none of it.
    if forbidden and len(forbidden) == len(messages):
        raise forbidden[0]
    return ReadResult(entries, dropped)


def salvage(route: str, received: datetime, body: Body, limits: Limits) -> pl.DataFrame:
    """Read what can be read of the events and exposures in a batch that was refused whole."""
    try:
        envelope, messages = _batch(body)
    except Refusal:
        return refused.as_frame([])
    return refused.as_frame(
        [row for each in messages for row in _refused_rows(each, envelope, route, received)]
    )


def _batch(body: Body) -> tuple[Message, list[Any]]:
    """Return the envelope and its messages."""
    document = parsed(body, BATCH_BYTES)
    envelope = document if isinstance(document, dict) else {}
    messages = envelope.get("batch", [document]) if isinstance(document, dict) else document
    if not isinstance(messages, list):
        raise Invalid('send one message, an array of them, or {"batch": [...]}')
    if len(messages) > MOST_MESSAGES:
        raise TooLarge(f"the batch holds more than {MOST_MESSAGES:,} messages; send smaller batches")
    return envelope, messages


def _user_to_erase(message: Message, sender: Sender) -> str:
    if "admin" not in HOLDS[sender.caller.scope]:
        raise Forbidden('a deletion was not carried out: erasing a user needs a token with the scope "admin"')
    sender.caller.reach_all()
    if not (user := _id(message, "userId")):
        raise Invalid('a deletion needs a "userId"')
    return user


def _refused_rows(message: Any, envelope: Message, route: str, received: datetime) -> list[RefusedRow]:
    """Return the rows that a refused message would have become, as far as it can be read."""
    if not isinstance(message, dict):
        return []
    kind = _text(message.get("type")) or route
    event = kind if kind in ("page", "screen") else _text(message.get("event")) or ""
    unit, time, exact, id = None, None, False, _text(message.get("messageId"))
    for field in "anonymousId", "userId":
        with suppress(Invalid):
            unit = _id(message, field) or unit
    with suppress(Invalid):
        time = _time(message, envelope, received)
        exact = time in (_timestamp(message, "timestamp"), _timestamp(message, "originalTimestamp"))
    exposure = None
    with suppress(Invalid):
        exposure = exposure_in(event, _properties(message))
        # If it is unclear whether the user was randomized, this raises, and the exposure counts as lost.
        exposure = exposure if exposure and exposure.is_randomized() else None
    if not exposure:
        return [RefusedRow(refused.EVENT + event, unit, None, time, exact, id)]
    label = next(iter(exposure.labels), exposure.position)
    return [RefusedRow(refused.EXPOSURES + each, unit, label, time, exact, id) for each in exposure.ids]


def _entries(
    message: Message, envelope: Message, kind: str, time: datetime, sender: Sender
) -> Iterator[EventRow]:
    if kind not in TYPES:
        raise Invalid(f'a message\'s "type" is {quoted(kind)}, and not one of {", ".join(TYPES)}')
    user, anonymous, id = _id(message, "userId"), _id(message, "anonymousId"), _text(message.get("messageId"))
    if kind == "alias":
        if not (user and (previous := _id(message, "previousId"))):
            raise Invalid('an alias needs "userId" and "previousId"')
        yield _checked(sender.events(), EventRow(LINKS, user, previous, time, None, id))
        return
    if not (unit := user or anonymous):
        raise Invalid(f'a message of type "{kind}" has neither "userId" nor "anonymousId"')
    device = anonymous if anonymous != unit else None
    # Every experiment shares the links, so the exposure of a token that is tied to ledgers makes none.
    if device and (kind == "identify" or sender.caller.ledgers is None):
        # Most messages have both ids, and the pair is kept once.
        own_id = id if kind == "identify" else link_id(unit, device)
        yield _checked(sender.events(), EventRow(LINKS, unit, device, time, None, own_id))
    if kind in ("identify", "group"):
        return
    properties = _properties(message)
    if kind != "track":
        properties |= {key: text for key in ("name", "category") if (text := _text(message.get(key)))}
    event = _text(message.get("event")) if kind == "track" else kind
    if not event or len(event) > LONGEST_NAME:
        raise Invalid(f'a track needs an "event" of 1 to {LONGEST_NAME} characters')
    if device:
        properties[ANONYMOUS_ID] = device
    exposure = exposure_in(event, properties)
    if not exposure or is_ordinary_event(exposure, sender):
        yield sender.admitted(
            _checked(sender.events(), EventRow(EVENTS, unit, event, time, packed(properties), id))
        )
        return
    rules, variant = resolve(exposure, sender)
    if variant:
        properties = _context(envelope) | _context(message) | exposure.properties
        row = EventRow(rules.stream, unit, variant, time, packed(properties), id)
        verifier = sender.verifiers.get(rules.stream)
        if not verifier or verifier.counts(unit, variant, row.properties):
            yield sender.admitted(_checked(rules, row))


def _properties(message: Message) -> dict[str, str]:
    given = message.get("properties")
    # Of `Total` and `total`, the second counts.
    named = sorted(islice(_flattened(given if isinstance(given, dict) else {}), MESSAGE_PROPERTIES + 1))
    if len(named) > MESSAGE_PROPERTIES:
        raise Invalid(f"a message has more than {MESSAGE_PROPERTIES:,} properties")
    return {property_key(name): text for name, text in named}


def _context(message: Message) -> dict[str, str]:
    """Return the kept fields of a `context`, as properties such as `context.locale`."""
    properties = {}
    for path in CONTEXT_FIELDS:
        value = message.get("context")
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if text := _text(value):
            properties[property_key(f"context.{path}")] = text[:LONGEST_CONTEXT]
    return properties


def _time(message: Message, envelope: Message, received: datetime) -> datetime:
    """Return the message's own time, moved back if it comes from a device whose clock is ahead.

    Only a `sentAt` in the future proves a wrong clock. Libraries stamp it once and resend the same bytes,
    so one in the past may be a retry, and moving that exposure later could put it after its order.
    """
    stated, original = _timestamp(message, "timestamp"), _timestamp(message, "originalTimestamp")
    # Segment has forwarded it, and has corrected `timestamp` already. Its `sentAt` is long past.
    if forwarded := _timestamp(message, "receivedAt"):
        if stated:
            return stated
        received = forwarded
    if (own := original or stated) is None:
        return received
    # Some libraries renew the batch's `sentAt` for a retry, and keep the message's.
    sent = _timestamp(envelope, "sentAt") or _timestamp(message, "sentAt")
    if sent is None or sent <= received or _is_from_server(message, envelope):
        return stated or own
    try:
        return own - (sent - received)
    except OverflowError:
        return datetime.min.replace(tzinfo=UTC)


def _is_from_server(message: Message, envelope: Message) -> bool:
    context = message.get("context") or envelope.get("context")
    library = context.get("library") if isinstance(context, dict) else None
    name = library.get("name") if isinstance(library, dict) else library
    return message.get("channel") == "server" or bool(_SERVER_LIBRARY.search(str(name)))


def _checked(rules: RowRules, row: EventRow) -> EventRow:
    for found, problem in rules.untimely(row.time):
        if found:
            raise Invalid(f'a message\'s "timestamp" {problem}')
    return row


def _timestamp(message: Message, field: str) -> datetime | None:
    if not (written := message.get(field)):
        return None
    try:
        time = datetime.fromisoformat(written)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, TypeError, OverflowError):
        raise Invalid(
            f'a message\'s "{field}" is not an ISO 8601 time, such as 2026-03-31T14:00:00Z'
        ) from None


def _id(message: Message, field: str) -> str | None:
    value = message.get(field)
    if isinstance(value, dict | list | bool) or len(id := _text(value) or "") > LONGEST_UNIT:
        raise Invalid(
            f'a message\'s "{field}" is not a number or a text of up to {LONGEST_UNIT:,} characters'
        )
    return None if id.lower() in PLACEHOLDER_IDS else id or None


def _text(value: Any) -> str | None:
    text = json.dumps(value) if isinstance(value, dict | list) else as_text(value)
    return text if text is None or text.isascii() else text.encode(errors="replace").decode()


def _flattened(properties: Message, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    """Flatten nested objects, so that {"cart": {"total": 5}} has the property `cart.total`."""
    for key, value in properties.items():
        name = prefix + (_text(key) or "")[:LONGEST_NAME]
        if isinstance(value, dict) and depth < FLATTENED_LEVELS:
            yield from _flattened(value, f"{name}.", depth + 1)
        elif text := _text(value):
            yield name, text
