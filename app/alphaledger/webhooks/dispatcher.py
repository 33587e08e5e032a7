"""Send what is in the outbox, with no endpoint holding up another. Every process runs a dispatcher."""

import asyncio
import logging
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from sqlalchemy import Connection

from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Unavailable
from alphaledger.people.access import OPERATOR
from alphaledger.webhooks import store
from alphaledger.webhooks.delivery import DeliveryResult, attempt
from alphaledger.webhooks.store import OutboxMessage

POLL_SECONDS = 0.5
# These limit one process's requests in flight. Past `CROWDED`, only a webhook with none may start one.
PER_WEBHOOK, CROWDED, AT_ONCE = 8, 64, 256
# A claimed message comes due again after this, in case its dispatcher died.
LEASE = timedelta(seconds=60)
RETRY_SECONDS = 2, 10, 60, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 10 * 3600
# A webhook that has failed for this long without one delivery is disabled when it next gives up a message.
DEAD_AFTER = timedelta(days=3)
# Each wait is up to this share longer, so that messages that failed together don't return together.
JITTER = 0.25
# Slack takes about one message a second.
SLACK_GAP_SECONDS = 1.0
MESSAGES_KEPT = timedelta(days=30)

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._sending: dict[asyncio.Task[None], str] = {}  # The webhook that each task sends to.
        # One thread does all of the dispatcher's queries, so it never holds more than one connection.
        self._queries = ThreadPoolExecutor(1, "dispatcher")

    async def send_due(self) -> bool:
        """Start to send what is due. If any are under way, wait for one to end, which makes room for more."""
        self._sending = {task: webhook for task, webhook in self._sending.items() if not task.done()}
        claiming = self._queries.submit(_claim, self._service, Counter(self._sending.values()))
        for message in await asyncio.wrap_future(claiming):
            self._sending[asyncio.create_task(self._deliver(message))] = message.endpoint.id
        if self._sending:
            await asyncio.wait(self._sending, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        return bool(self._sending)

    async def finish(self) -> None:
        await asyncio.gather(*self._sending)
        self._queries.shutdown()

    async def _deliver(self, message: OutboxMessage) -> None:
        """Send a message and record the outcome. If that fails, it is sent again when its lease ends."""
        try:
            outcome = await attempt(message, self._service.settings.webhooks_allow_private)
            await asyncio.wrap_future(self._queries.submit(_settle, self._service, message, outcome))
        except Unavailable:
            log.warning("a webhook's response was not recorded, as the database is not available")
        except Exception:
            log.exception("a webhook's response was not recorded")


def _claim(service: Service, in_flight: Counter[str]) -> list[OutboxMessage]:
    def room(id: str) -> int:
        total = in_flight.total()
        return (PER_WEBHOOK if total < CROWDED else 1 if total < AT_ONCE else 0) - in_flight[id]

    with service.database.read() as connection:
        ready = store.ready(connection, now(), excluded=[id for id in in_flight if room(id) <= 0])
    claimed: list[OutboxMessage] = []
    if not ready:
        return claimed
    with service.database.write() as connection:
        for endpoint in store.lock_endpoints(connection, ready, now()):
            paced = endpoint.request.format == "slack"
            limit = max(0, min(room(endpoint.id), 1 if paced else PER_WEBHOOK))
            messages = store.claim(connection, endpoint, now(), now() + LEASE, limit)
            if paced and messages:  # No replica sends it another until this one is settled.
                store.pause(connection, endpoint.id, now() + LEASE)
            in_flight[endpoint.id] += len(messages)
            claimed += messages
    return claimed


def _settle(service: Service, message: OutboxMessage, outcome: DeliveryResult) -> None:
    # What an overloaded endpoint asks for applies to all of its messages.
    pause = min(outcome.retry_after or (RETRY_SECONDS[0] if outcome.overloaded else 0), max(RETRY_SECONDS))
    retry = None
    if outcome.error and message.attempt <= len(RETRY_SECONDS) and not message.is_test:
        wait = max(RETRY_SECONDS[message.attempt - 1], pause) * random.uniform(1, 1 + JITTER)
        retry = now() + timedelta(seconds=wait)
    # The webhook's row is locked before its messages', as in a claim or a removal, so they can't deadlock.
    with service.database.write() as connection:
        if message.endpoint.request.format == "slack":
            store.resume(connection, message.endpoint.id)
            pause = max(pause, SLACK_GAP_SECONDS)
        if pause:
            store.pause(connection, message.endpoint.id, now() + timedelta(seconds=pause))
        _note_health(connection, message, outcome, is_given_up=retry is None and not message.is_test)
        store.settle(connection, message, retry, outcome.error)
        store.prune(connection, now() - MESSAGES_KEPT)


def _note_health(
    connection: Connection, message: OutboxMessage, outcome: DeliveryResult, is_given_up: bool
) -> None:
    """Record how the endpoint answered, and disable it if it is gone or has been failing for days."""
    id = message.endpoint.id
    if not outcome.error:
        return store.note_delivery(connection, id)
    since = store.note_failure(connection, id, outcome.error, now())
    if since and (outcome.gone or (is_given_up and since < now() - DEAD_AFTER)):
        store.disable(connection, id, outcome.error)
        log.warning("the webhook %s is disabled, since its endpoint is gone or keeps failing", id)
        trail.record(connection, OPERATOR, f"webhooks/{id}", "amend", {"disabled": False}, {"disabled": True})
