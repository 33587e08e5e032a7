"""Turn messages of Segment's protocol, which RudderStack speaks too, into events, exposures and links."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import polars as pl

from alphaledger.errors import Invalid, Refusal, Unavailable
from alphaledger.events import refused
from alphaledger.events.identities import ANONYMOUS_ID
from alphaledger.events.intake import APP_BYTES, ReadResult, RefusedMessage, Sender
from alphaledger.events.refused import RefusedRow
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
# By event, the properties that may name the experiment, and those that may name the variant.
_VIEWED = (
    ("experiment_id", "experimentId", "experiment_name", "experimentName"),
    ("variation_name", "variationName", "variation_id", "variationId"),
)
EXPOSURES = {
    "experiment viewed": _VIEWED,
    "viewed experiment": _VIEWED,
    "$feature_flag_called": (("$feature_flag",), ("$feature_flag_response",)),
}
# The names of the libraries that run on servers, such as analytics-node and Analytics.NET.
_SERVER_LIBRARY = re.compile(r"\b(node|python|go|java|ruby|php|net|rust)\b", re.IGNORECASE)
FLATTENED_LEVELS, MOST_LEVELS = 3, 100
# Trackers send these for a user that they don't know. As ids, they would make all such users one unit.
PLACEHOLDER_IDS = {"null", "undefined", "none", "nan", "anonymous", "00000000-0000-0000-0000-000000000000"}
_EXPERIMENT_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


def parsed(body: Body, limit: int = APP_BYTES) -> Any:
    """Parse with `json`, which accepts NaN and lone surrogates. Trackers send both in good batches."""
    try:
        document = json.loads(b"".join(body.blocks(limit)))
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


def read(route: str, received: datetime, sender: Sender, body: Body) -> ReadResult:
    """Read a batch, refusing bad messages one by one. `route` is the type of those that state none."""
    shape, (envelope, messages) = sender.events(), _batch(body, sender.limits)
    entries, dropped = list[EventRow](), []
    for message in messages:
        try:
            if not isinstance(message, dict):
                raise Invalid("a message is not a JSON object")
            time = _time(message, envelope, received)
            _check_time(time, shape)
            # A link is kept even if the event that it came with is refused.
            entries.extend(_entries(message, _text(message.get("type")) or route, time, sender))
        except Unavailable:
            raise
        except Refusal as refusal:
            dropped.append(RefusedMessage(str(refusal), _refused_rows(message, envelope, route, received)))
    return ReadResult(entries, dropped)


def salvage(route: str, received: datetime, body: Body, limits: Limits) -> pl.DataFrame:
    """Read what can be read of the events and exposures in a batch that was refused whole."""
    try:
        envelope, messages = _batch(body, limits)
    except Refusal:
        return refused.as_frame([])
    return refused.as_frame(
        [row for each in messages for row in _refused_rows(each, envelope, route, received)]
    )


def _batch(body: Body, limits: Limits) -> tuple[Message, list[Any]]:
    """Return the envelope and its messages."""
    document = parsed(body, min(APP_BYTES, limits.bytes))
    envelope = document if isinstance(document, dict) else {}
    messages = envelope.get("batch", [document]) if isinstance(document, dict) else document
    if not isinstance(messages, list):
        raise Invalid('send one message, an array of them, or {"batch": [...]}')
    return envelope, messages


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
    if event.lower() not in EXPOSURES:
        return [RefusedRow(refused.EVENT + event, unit, None, time, exact, id)]
    experiments, labels = _pop_exposure(event, _properties(message))
    return [
        RefusedRow(refused.EXPOSURES + experiment, unit, next(iter(labels), None), time, exact, id)
        for experiment in filter(_EXPERIMENT_ID.fullmatch, experiments)
    ]


def _entries(message: Message, kind: str, time: datetime, sender: Sender) -> Iterator[EventRow]:
    if kind not in TYPES:
        raise Invalid(f'a message\'s "type" is {quoted(kind)}, and not one of {", ".join(TYPES)}')
    user, anonymous, id = _id(message, "userId"), _id(message, "anonymousId"), _text(message.get("messageId"))
    if kind == "alias":
        if not (user and (previous := _id(message, "previousId"))):
            raise Invalid('an alias needs "userId" and "previousId"')
        yield EventRow(LINKS, user, previous, time, None, id)
        return
    if not (unit := user or anonymous):
        raise Invalid(f'a message of type "{kind}" has neither "userId" nor "anonymousId"')
    if user and anonymous and user != anonymous:
        # Most messages have both ids, and the pair is kept once.
        yield EventRow(
            LINKS, user, anonymous, time, None, id if kind == "identify" else f"\0{user}\0{anonymous}"
        )
    if kind in ("identify", "group"):
        return
    properties = _properties(message)
    if kind != "track":
        properties |= {key: text for key in ("name", "category") if (text := _text(message.get(key)))}
    event = _text(message.get("event")) if kind == "track" else kind
    if not event or len(event) > LONGEST_NAME:
        raise Invalid(f'a track needs an "event" of 1 to {LONGEST_NAME} characters')
    if len(properties) > 5 * MOST_PROPERTIES:
        raise Invalid(f"{quoted(event)} has more than {5 * MOST_PROPERTIES:,} properties")
    if user and anonymous and user != anonymous:
        properties[ANONYMOUS_ID] = anonymous
    if event.lower() not in EXPOSURES:
        yield EventRow(EVENTS, unit, event, time, packed(properties), id)
        return
    shape, variant = _exposure(event, properties, sender)
    if variant:
        _check_time(time, shape)
        yield EventRow(shape.stream, unit, variant, time, packed(properties), id)


def _properties(message: Message) -> dict[str, str]:
    given = message.get("properties")
    # Of `Total` and `total`, the second counts.
    named = sorted(_flattened(given if isinstance(given, dict) else {}))
    return {property_key(name): text for name, text in named}


def _pop_exposure(event: str, properties: dict[str, str]) -> tuple[list[str], list[str]]:
    """Take out of the properties those that may name the experiment, and those that may name the variant."""
    experiments, labels = (
        [properties.pop(key) for key in map(property_key, names) if key in properties]
        for names in EXPOSURES[event.lower()]
    )
    return experiments, labels


def _exposure(event: str, properties: dict[str, str], sender: Sender) -> tuple[RowRules, str | None]:
    """Return the experiment's rules, and the variant unless the label says that the user is not in it."""
    fields, (experiments, labels) = EXPOSURES[event.lower()], _pop_exposure(event, properties)
    if not (experiments and labels):
        raise Invalid(f'{quoted(event)} needs the properties "{fields[0][0]}" and "{fields[1][0]}"')
    refusals: list[Refusal] = []
    for id in filter(_EXPERIMENT_ID.fullmatch, experiments):
        try:
            shape = sender.exposures(id)
        except Unavailable:
            raise
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        assert shape.variants
        # If the variation's name matches nothing, its id is tried, unless that is only a position.
        for label in labels[0], *(other for other in labels[1:] if not other.isdigit()):
            if (variant := shape.variants.meant_by(label)) or shape.variants.leaves_out(label):
                return shape, variant
        raise Invalid(f"{quoted(labels[0])} {shape.unknown_variant}")
    raise refusals[0] if refusals else Invalid(f"there is no experiment {quoted(experiments[0])}")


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


def _check_time(time: datetime, shape: RowRules) -> None:
    for found, problem in shape.untimely(time):
        if found:
            raise Invalid(f'a message\'s "timestamp" {problem}')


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
