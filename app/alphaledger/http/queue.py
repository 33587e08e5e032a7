"""The queue in which every write waits for its turn.

Writes to one subject, such as an experiment, run one after another. They wait in the event loop, where they
hold no thread and no connection, so a subject that is slow or locked holds up only its own writers. The
queue is no lock: other processes have queues of their own, and the database's lock decides among them.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from alphaledger.context import Service
from alphaledger.db.database import Locked

Item = TypeVar("Item")
Result = TypeVar("Result")
Handler = Callable[[list[Item]], Sequence[Result | Exception]]
"""A handler carries out several requests at once, and gives the outcome of each."""

LARGEST_GROUP, GROUP_BYTES = 256, 2**20
GATHERING_STEPS, STEP_SECONDS = 8, 0.001


@dataclass(eq=False, slots=True)
class _Waiter:
    handler: Handler[Any, Any]
    item: Any
    size: int
    is_edit: bool
    outcome: asyncio.Future[Any]
    context: Context = field(default_factory=copy_context)
    """The context variables of its request, which identify the caller to the worker processes."""


class WriteQueue:
    def __init__(self, service: Service) -> None:
        self._seconds = service.database.lock_seconds
        self._waiting: dict[str, deque[_Waiter]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # However many subjects are written to, connections and threads are left for gates and polls.
        turns = min(16, max(1, service.settings.database_connections // 2))
        self._turns = asyncio.Semaphore(turns)
        # Edits may replay for long or wait for a ledger, so they leave some of the turns to data.
        self._edits = asyncio.Semaphore(turns - turns // 4)

    def is_busy(self, subject: str) -> bool:
        """Say whether a write to this subject would have to wait for others."""
        return subject in self._waiting

    async def run(self, subject: str, work: Callable[[], Result], is_edit: bool = False) -> Result:
        """Run `work` in a thread, after the earlier writes to this subject."""
        return await self.run_together(subject, lambda _: [work()], None, 0, is_edit)

    async def run_together(
        self, subject: str, handler: Handler[Item, Result], item: Item, size: int, is_edit: bool = False
    ) -> Result:
        """Like `run`, but neighbours in the queue that have an equal handler are handled in one call."""
        loop = asyncio.get_running_loop()
        if (queue := self._waiting.get(subject)) is None:
            queue = self._waiting[subject] = deque()
            self._tasks.add(task := loop.create_task(self._drain(subject, queue)))
            task.add_done_callback(self._tasks.discard)
        queue.append(waiter := _Waiter(handler, item, size, is_edit, loop.create_future()))
        timer = loop.call_later(self._seconds, _give_up, subject, queue, waiter)
        try:
            result: Result = await waiter.outcome
            return result
        finally:
            timer.cancel()
            if waiter.outcome.cancelled() and waiter in queue:
                queue.remove(waiter)

    async def _drain(self, subject: str, queue: deque[_Waiter]) -> None:
        try:
            while queue:
                async with self._edits if queue[0].is_edit else nullcontext(), self._turns:
                    if group := _next_group(queue) if queue else []:
                        await _handle(group)
                if len(group) > 1:
                    await _gather(queue, min(len(group) + len(queue), LARGEST_GROUP))
        finally:
            del self._waiting[subject]


async def _gather(queue: deque[_Waiter], expected: int) -> None:
    """Wait a moment for the senders that were just answered. Most come straight back, and share a commit."""
    for _ in range(GATHERING_STEPS):
        if len(queue) < expected:
            await asyncio.sleep(STEP_SECONDS)


def _next_group(queue: deque[_Waiter]) -> list[_Waiter]:
    group = [queue.popleft()]
    size = group[0].size
    while (
        queue and queue[0].handler == group[0].handler and len(group) < LARGEST_GROUP and size < GROUP_BYTES
    ):
        group.append(queue.popleft())
        size += group[-1].size
    return group


async def _handle(group: list[_Waiter]) -> None:
    first, items = group[0], [waiter.item for waiter in group]
    try:
        outcomes = await run_in_threadpool(first.context.run, first.handler, items)
    except Exception as error:
        outcomes = [error] * len(group)
    for waiter, outcome in zip(group, outcomes, strict=True):
        if waiter.outcome.cancelled():
            continue
        if isinstance(outcome, Exception):
            waiter.outcome.set_exception(outcome)
        else:
            waiter.outcome.set_result(outcome)


def _give_up(subject: str, queue: deque[_Waiter], waiter: _Waiter) -> None:
    """Refuse a write that has waited too long, unless it has started."""
    if waiter in queue and not waiter.outcome.done():
        queue.remove(waiter)
        waiter.outcome.set_exception(Locked(subject))
