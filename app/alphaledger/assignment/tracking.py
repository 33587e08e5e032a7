"""Read what GrowthBook's tracking plugins send, as the Segment messages that mean the same."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import polars as pl

from alphaledger.errors import Invalid, Refusal, Unavailable
from alphaledger.events import refused, segment
from alphaledger.events.intake import ReadResult, RefusedMessage, Sender
from alphaledger.events.refused import RefusedRow
from alphaledger.schemas.assignment import PERSON_ATTRIBUTES
from alphaledger.schemas.base import IDENTIFIER_PATTERN
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Limits

Json = dict[str, Any]

# The JavaScript and Python plugins have their own names for these events, and for an exposure's properties.
EXPOSURE_PROPERTIES = {
    "Experiment Viewed": ("experimentId", "variationId", "hashAttribute", "hashValue"),
    "$$experiment_viewed": ("experiment_id", "variation_key", "hash_attribute", "hash_value"),
}
EVALUATIONS = "Feature Evaluated", "$$feature_evaluated"
NO_ID = 'an event names no user. The plugin sends the attribute "id" or "user_id" only if it is a string'


def read(received: datetime, sender: Sender, body: Body) -> ReadResult:
    messages = _messages(received, body, partial(_has_clusters, sender))
    named = [each for each in messages if _names_a_user(each)]
    entries, dropped = segment.read("track", received, sender, _as_body(named))
    lost = [
        RefusedMessage(
            NO_ID, [RefusedRow(f"{refused.EVENT}{each['event']}", None, None, received, False, None)]
        )
        for each in messages
        if not _names_a_user(each)
    ]
    return ReadResult(entries, [*dropped, *lost])


def salvage(received: datetime, body: Body, limits: Limits) -> pl.DataFrame:
    """Read what can be read of a batch that was refused whole."""
    with suppress(Refusal):
        return segment.salvage(
            "track", received, _as_body(_messages(received, body, lambda _: False)), limits
        )
    return refused.as_frame([])


def _as_body(messages: list[Json]) -> Body:
    return Body(json.dumps(messages).encode(), "application/json")


def _names_a_user(message: Json) -> bool:
    return bool(message["userId"] or message["anonymousId"])


def _has_clusters(sender: Sender, experiment: str) -> bool:
    if not re.fullmatch(IDENTIFIER_PATTERN, experiment):
        return False
    try:
        verifier = sender.verifiers.get(sender.exposures(experiment).stream)
    except Unavailable:
        raise
    except Refusal:  # The exposure is refused for this when it is read.
        return False
    return bool(verifier and verifier.has_clusters)


def _messages(received: datetime, body: Body, has_clusters: Callable[[str], bool]) -> list[Json]:
    """The plugins send no times, so events get that of their arrival, a microsecond apart for order."""
    events = segment.parsed(body, segment.BATCH_BYTES)
    if not (isinstance(events, list) and all(isinstance(event, dict) for event in events)):
        raise Invalid("send a JSON array of events, as GrowthBook's tracking plugin does")
    return [
        _message(event, has_clusters) | {"timestamp": (received + timedelta(microseconds=at)).isoformat()}
        for at, event in enumerate(events, 1 - len(events))
        if event.get("event_name") not in EVALUATIONS
    ]


def _message(event: Json, has_clusters: Callable[[str], bool]) -> Json:
    name, properties = event.get("event_name"), _object(event.get("properties_json"))
    user, device = event.get("user_id"), event.get("device_id")
    if fields := EXPOSURE_PROPERTIES.get(str(name)):
        experiment, variant, attribute, hashed = map(properties.get, fields)
        # The user's attributes stay with the exposure, for segments and exclusions.
        properties = _object(event.get("context_json")) | {
            "experiment_id": experiment,
            "variation_name": variant,
        }
        name = "Experiment Viewed"
        if hashed and attribute in PERSON_ATTRIBUTES:
            user, device = (user, hashed) if user not in (None, hashed) else (hashed, device)
        elif hashed and not has_clusters(str(experiment)):
            user, device = hashed, None  # An account, say, is the unit. No device is linked to it.
    return {"event": name, "userId": user, "anonymousId": device, "properties": properties}


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
