"""Tell subscribers what changed for readers, by writing to the outbox in the change's own transaction.

A hold, which withholds a pass while results may be out of date, begins and ends without a commit. So each
experiment has a record of the hold that was last announced. That record changes only under the lock on the
experiment's row, so each change is announced exactly once.
"""

import html
import json
import logging
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection

from alphaledger.analysis.decision import STOPPED
from alphaledger.assignment import features
from alphaledger.context import Service, now
from alphaledger.experiments.present.presenter import Hold, current_holds, hold_of, present
from alphaledger.experiments.store import holds
from alphaledger.schemas.experiment import Experiment, Flag
from alphaledger.schemas.webhook import TEST, Event, EventData, EventType, NewWebhook
from alphaledger.settings import Settings
from alphaledger.webhooks import store

SLACK_LIMIT = 3000

log = logging.getLogger(__name__)


def announce_change(
    connection: Connection, settings: Settings, before: Experiment, after: Experiment
) -> Experiment:
    """Announce a new view, which this transaction has stored already. Return it as readers are shown it."""
    row = holds.find(connection, after.id)
    announced = Hold.model_validate_json(row.announced) if row.announced else None
    hold = hold_of(settings, row.freshness)
    if hold != announced:
        holds.set_announced(connection, row.number, hold.model_dump_json() if hold else None)
        if hold and hold.flag:  # The flag's own words may quote a unit.
            log.warning('"%s" has stale results: its refresh is late or has failed', after.id)
    shown = present(after, hold)
    _enqueue(connection, present(before, announced), shown)
    return shown


def announce_holds(service: Service) -> None:
    """Announce the holds that have begun or ended since subscribers last heard. It is a periodic job."""
    with service.database.read() as connection:
        current = current_holds(connection, service.settings)
        announced = {id: Hold.model_validate_json(text) for id, text in holds.announced(connection).items()}
    for id in sorted(current.keys() | announced.keys()):
        if current.get(id) != announced.get(id) and not service.stopping.is_set():
            with service.database.write() as connection:
                if text := holds.locked_view(connection, id):
                    view = Experiment.model_validate_json(text).model_copy(update={"updated_at": now()})
                    announce_change(connection, service.settings, view, view)


def announce_test(connection: Connection, id: str, webhook: NewWebhook) -> dict[str, Any]:
    """Queue a test message for one webhook, and return its row."""
    time = now()
    if webhook.format == "slack":
        body = json.dumps({"text": "This is a test message from alphaledger."})
    else:
        body = to_json({"type": TEST, "timestamp": time, "data": {}}).decode()
    store.enqueue(connection, [message := store.new_message(id, TEST, "", body, time)])
    return message


def _enqueue(connection: Connection, before: Experiment, after: Experiment) -> None:
    events = list(_events(before, after))
    for row in store.enabled(connection) if events else ():
        webhook = NewWebhook.model_validate_json(row["request"])
        if webhook.ledgers is None or after.ledger in webhook.ledgers:
            messages = [
                store.new_message(row["id"], event.type, after.id, _body(event, webhook), event.timestamp)
                for event in events
                if event.type in webhook.events and not _is_redundant(event, events, webhook)
            ]
            store.enqueue(connection, messages)


def _events(before: Experiment, after: Experiment) -> Iterator[Event]:
    def event(type: EventType, **fields: Any) -> Event:
        data = EventData(experiment=after.id, ledger=after.ledger, **fields)
        return Event(type=type, timestamp=after.updated_at, data=data)

    for flag in after.health:
        if flag.check not in STOPPED and not any(_flag_key(old) == _flag_key(flag) for old in before.health):
            yield event("health.flagged", flag=flag)
    for variant, gate in after.gates.items():
        if (old_gate := before.gates.get(variant)) and old_gate.verdict != gate.verdict:
            outlook = (after.outlook or {}).get(variant)
            yield event(
                "gate.changed", variant=variant or None, gate=gate, outlook=outlook, previous=old_gate.verdict
            )
    for variant, outlook in (after.outlook or {}).items():
        if (old := (before.outlook or {}).get(variant)) and old.advice != outlook.advice:
            yield event("outlook.changed", variant=variant, outlook=outlook, previous=old.advice)
    if serves := features.change_between(before, after):
        yield event("assignment.changed", serves=serves)
    if after.decision != before.decision:
        yield event("experiment.finalized", decision=after.decision)
    if after.review and (not before.review or before.review.approved_digest != after.review.approved_digest):
        by = after.review.approved_by
        yield event("review.approved" if by else "review.requested", owner=after.owner, approved_by=by)


def _is_redundant(event: Event, events: list[Event], webhook: NewWebhook) -> bool:
    """Say whether this outlook's change also reaches the webhook inside a `gate.changed` event."""
    changed = (other.data.variant for other in events if other.type == "gate.changed")
    return (
        event.type == "outlook.changed" and "gate.changed" in webhook.events and event.data.variant in changed
    )


def _flag_key(flag: Flag) -> tuple[object, ...]:
    """Identify a flag across looks. Its detail changes with every batch, so it only counts for a void."""
    return flag.check, flag.metric, flag.variant, flag.blocks, flag.check == "voided" and flag.detail


def _body(event: Event, webhook: NewWebhook) -> str:
    return _slack_body(event) if webhook.format == "slack" else event.model_dump_json()


def _slack_body(event: Event) -> str:
    data = event.data
    if data.gate:
        variant = f' for "{data.variant}"' if data.variant else ""
        lines = [f"the gate{variant} went from {data.previous} to {data.gate.verdict}", *data.gate.reasons]
    elif data.outlook:
        lines = [f'the advice for "{data.variant}" is now to {data.outlook.advice}', data.outlook.reason]
    elif data.serves:
        lines = [data.serves]
    elif data.flag:
        lines = [data.flag.check.replace("_", " "), data.flag.detail]
    elif event.type == "review.requested":
        lines = [f"{data.owner or 'somebody'} needs a second person to review this draft"]
    elif event.type == "review.approved":
        lines = [f"{data.approved_by} approved it, so it can start"]
    else:
        lines = [f"finalized as {data.decision}"]
    text = f"{data.experiment}: " + "\n• ".join(lines)
    # Slack reads &, < and > as the start of mentions and links, even with formatting off.
    return json.dumps(
        {"text": html.escape(text[:SLACK_LIMIT], quote=False), "mrkdwn": False, "unfurl_links": False}
    )
