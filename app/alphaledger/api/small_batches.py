"""Small batches queue by experiment, and those that wait together are stored together."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from functools import partial

from alphaledger.api.waiting import in_thread, pause
from alphaledger.service import groups
from alphaledger.service.context import Service
from alphaledger.service.groups import Member
from alphaledger.service.ingest import Stored
from alphaledger.store.batches import LARGEST_GROUP
from alphaledger.store.locks import Locked

GROUP_BYTES = 2**20
STEP_SECONDS, GATHERING_STEPS, QUIET_STEPS = 0.001, 8, 3


@dataclass(eq=False, slots=True)
class _Waiter:
    member: Member
    outcome: asyncio.Future[Stored]
    late: bool = False  # Its time ran out during a try, which is then its last.


class SmallBatches:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._queues: dict[str, deque[_Waiter]] = {}
        self._draining: set[asyncio.Task[None]] = set()
        # However many experiments get batches, connections and threads are left for gates and polls.
        self._turns = asyncio.Semaphore(min(16, max(1, service.settings.database_connections // 2)))

    async def store(self, id: str, member: Member) -> Stored:
        loop = asyncio.get_running_loop()
        if (queue := self._queues.get(id)) is None:
            queue = self._queues[id] = deque()
            self._draining.add(draining := loop.create_task(self._drain(id, queue)))
            draining.add_done_callback(self._draining.discard)
        queue.append(waiter := _Waiter(member, loop.create_future()))
        timer = loop.call_later(self._service.database.lock_seconds, _give_up, id, queue, waiter)
        try:
            return await waiter.outcome
        finally:
            timer.cancel()

    async def _drain(self, id: str, queue: deque[_Waiter]) -> None:
        try:
            unlocked = time.monotonic()
            while queue:
                async with self._turns:
                    group = _next_group(queue) if queue else []
                    locked = await self._try(id, group) if group else []
                if locked:
                    queue.extendleft(reversed(locked))
                    await pause(unlocked)
                    continue
                if len(group) + len(queue) > 1:
                    await _gather(queue, min(len(group) + len(queue), LARGEST_GROUP))
                unlocked = time.monotonic()
        finally:
            del self._queues[id]

    async def _try(self, id: str, group: list[_Waiter]) -> list[_Waiter]:
        """Answers them, but for those that met a lock and can wait."""
        outcomes = await in_thread(partial(groups.store, self._service, id, [each.member for each in group]))
        locked = []
        for waiter, outcome in zip(group, outcomes, strict=True):
            if waiter.outcome.cancelled():
                continue
            if isinstance(outcome, Stored):
                waiter.outcome.set_result(outcome)
            elif isinstance(outcome, Locked) and not waiter.late:
                locked.append(waiter)
            else:
                waiter.outcome.set_exception(outcome)
        return locked


async def _gather(queue: deque[_Waiter], expected: int) -> None:
    """Senders that were just answered tend to come straight back, and a look costs as much as 30 requests.

    So where several send at once, the next look waits for them, but only while they keep coming.
    """
    quiet = 0
    for _ in range(GATHERING_STEPS):
        if (waiting := len(queue)) >= expected or quiet == QUIET_STEPS:
            return
        await asyncio.sleep(STEP_SECONDS)
        quiet = quiet + 1 if len(queue) == waiting else 0


def _next_group(queue: deque[_Waiter]) -> list[_Waiter]:
    """Takes the first out of the queue, with those behind it that are bound for the same place."""
    group, passed = [queue.popleft()], list[_Waiter]()
    first = group[0].member.submission
    size = len(first.body.data)
    while queue and len(group) + len(passed) < LARGEST_GROUP and size < GROUP_BYTES:
        submission = queue[0].member.submission
        if submission.goes_with(first):
            group.append(queue.popleft())
            size += len(submission.body.data)
        else:
            passed.append(queue.popleft())
    queue.extendleft(reversed(passed))
    return group


def _give_up(id: str, queue: deque[_Waiter], waiter: _Waiter) -> None:
    waiter.late = True
    if waiter in queue and not waiter.outcome.done():
        queue.remove(waiter)
        waiter.outcome.set_exception(Locked(f'"{id}"'))
