"""Segment's tracking protocol, which RudderStack speaks too: messages to events, exposures and links."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from alphaledger.errors import Invalid, Refusal, Unavailable
from alphaledger.events.intake import APP_BYTES, Found, Sender
from alphaledger.tables.body import Body
from alphaledger.tables.columns import quoted
from alphaledger.tables.events import (
    EVENTS,
    LINKS,
    LONGEST_NAME,
    LONGEST_UNIT,
    MOST_PROPERTIES,
    Entry,
    Shape,
    as_text,
    is_number,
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
# A request that seems this much older than it is has only been on its way. To correct for that would move
# each batch by its own delay, and could put an order before the exposure that led to it.
TRANSIT = timedelta(seconds=2)
DEEPEST = 3
# What trackers send for a user that they don't know. As an id, it would make them all one unit.
NOBODY = {"null", "undefined", "none", "nan", "anonymous", "00000000-0000-0000-0000-000000000000"}
_EXPERIMENT_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


def parsed(body: Body, limit: int = APP_BYTES) -> Any:
    """The standard parser takes NaN and half an emoji. Trackers send both, and neither may cost a batch."""
    try:
        return json.loads(b"".join(body.blocks(limit)))
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the body is not JSON ({error})") from None


def write_key(document: Any) -> str | None:
    first = document[0] if isinstance(document, list) and document else document
    return _text(first.get("writeKey")) if isinstance(first, dict) else None


def read(route: str, received: datetime, sender: Sender, body: Body) -> Found:
    """`route` is the type of the messages that state none."""
    shape, document = sender.events(), parsed(body, min(APP_BYTES, sender.limits.bytes))
    envelope = document if isinstance(document, dict) else {}
    messages = envelope.get("batch", [document]) if isinstance(document, dict) else document
    if not isinstance(messages, list):
        raise Invalid('send one message, an array of them, or {"batch": [...]}')
    entries, refused = list[Entry](), []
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
            refused.append(str(refusal))
    return Found(entries, refused)


def _entries(message: Message, kind: str, time: datetime, sender: Sender) -> Iterator[Entry]:
    if kind not in TYPES:
        raise Invalid(f'a message\'s "type" is {quoted(kind)}, and not one of {", ".join(TYPES)}')
    user, anonymous, id = _id(message, "userId"), _id(message, "anonymousId"), _text(message.get("messageId"))
    if kind == "alias":
        if not (user and (previous := _id(message, "previousId"))):
            raise Invalid('an alias needs "userId" and "previousId"')
        yield Entry(LINKS, user, previous, time, None, id)
        return
    if not (unit := user or anonymous):
        raise Invalid(f'a message of type "{kind}" has neither "userId" nor "anonymousId"')
    if user and anonymous and user != anonymous:
        # Most messages have both ids, and the pair is kept once.
        yield Entry(
            LINKS, user, anonymous, time, None, id if kind == "identify" else f"\0{user}\0{anonymous}"
        )
    if kind in ("identify", "group"):
        return
    given = message.get("properties")
    # Of `Total` and `total`, the second counts.
    named = sorted(_flattened(given if isinstance(given, dict) else {}))
    properties = {property_key(name): text for name, text in named}
    if kind != "track":
        properties |= {key: text for key in ("name", "category") if (text := _text(message.get(key)))}
    event = _text(message.get("event")) if kind == "track" else kind
    if not event or len(event) > LONGEST_NAME:
        raise Invalid(f'a track needs an "event" of 1 to {LONGEST_NAME} characters')
    if len(properties) > 5 * MOST_PROPERTIES:
        raise Invalid(f"{quoted(event)} has more than {5 * MOST_PROPERTIES:,} properties")
    if event.lower() in EXPOSURES:
        shape, variant = _exposure(event, properties, sender)
        _check_time(time, shape)
        yield Entry(shape.stream, unit, variant, time, packed(properties), id)
        return
    for name in sender.numeric.get(event, ()):
        if not is_number(properties.get(name, "0")):
            raise Invalid(f"{quoted(name)} of {quoted(event)} is {quoted(properties[name])}, not a number")
    yield Entry(EVENTS, unit, event, time, packed(properties), id)


def _exposure(event: str, properties: dict[str, str], sender: Sender) -> tuple[Shape, str]:
    """The experiment and the variant. It takes both out of the properties."""
    fields = EXPOSURES[event.lower()]
    experiments, labels = (
        [properties.pop(key) for key in map(property_key, names) if key in properties] for names in fields
    )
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
        if variant := _variant(labels, shape.variants):
            return shape, variant
        raise Invalid(f"{quoted(labels[0])} is not a variant{shape.advice}")
    raise refusals[0] if refusals else Invalid(f"there is no experiment {quoted(experiments[0])}")


def _variant(labels: list[str], variants: Sequence[str]) -> str | None:
    """By its name, or else by its position from 0, unless the names are numbers themselves."""
    for label in labels:
        alike = [variant for variant in variants if variant.casefold() == label.casefold()]
        if label in alike or len(alike) == 1:
            return label if label in alike else alike[0]
    positions = {} if any(map(str.isdigit, variants)) else {str(at): name for at, name in enumerate(variants)}
    return next((positions[label] for label in labels if label in positions), None)


def _time(message: Message, envelope: Message, received: datetime) -> datetime:
    """received − (sentAt − originalTimestamp), which undoes a wrong clock."""
    stated, original = _moment(message, "timestamp"), _moment(message, "originalTimestamp")
    # Segment has forwarded it, and has corrected `timestamp` already. Its `sentAt` is long past.
    if forwarded := _moment(message, "receivedAt"):
        if stated:
            return stated
        received = forwarded
    if (own := original or stated) is None:
        return received
    # A retry renews the batch's `sentAt`, and may keep the message's.
    sent = _moment(envelope, "sentAt") or _moment(message, "sentAt")
    if sent is None:
        return stated or own
    try:
        return own if timedelta(0) <= received - sent <= TRANSIT else received - (sent - own)
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC)


def _check_time(time: datetime, shape: Shape) -> None:
    for found, problem in shape.untimely(time):
        if found:
            raise Invalid(f'a message\'s "timestamp" {problem}')


def _moment(message: Message, field: str) -> datetime | None:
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
    if (
        isinstance(message.get(field), dict | list | bool)
        or len(id := _text(message.get(field)) or "") > LONGEST_UNIT
    ):
        raise Invalid(
            f'a message\'s "{field}" is not a number or a text of up to {LONGEST_UNIT:,} characters'
        )
    return None if id.lower() in NOBODY else id or None


def _text(value: Any) -> str | None:
    text = json.dumps(value) if isinstance(value, dict | list) else as_text(value)
    return text if text is None or text.isascii() else text.encode(errors="replace").decode()


def _flattened(properties: Message, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    """{"cart": {"total": 5}} has the property `cart.total`."""
    for key, value in properties.items():
        name = prefix + (_text(key) or "")[:LONGEST_NAME]
        if isinstance(value, dict) and depth < DEEPEST:
            yield from _flattened(value, f"{name}.", depth + 1)
        elif text := _text(value):
            yield name, text
