"""Run jobs at intervals, each by itself, so that one which is slow or fails holds up no other."""

import asyncio
import inspect
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from alphaledger.errors import Unavailable

Step = Callable[[], bool | Awaitable[bool | None] | None]
"""A coroutine function runs in the event loop, and any other function in its job's own thread."""

SECONDS_AFTER_FAILURE = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A periodic job, whose `step` runs at the start, and again `seconds` after each run has ended.

    A step that returns True has left work undone, and runs again after `busy_seconds` instead.
    `finish` runs once, after the last step.
    """

    name: str
    step: Step
    seconds: float
    busy_seconds: float = 1
    finish: Step | None = None


@asynccontextmanager
async def running(jobs: Iterable[Job], stopping: threading.Event) -> AsyncIterator[None]:
    """Run the jobs during the block. At its end, set `stopping` and wait for the steps under way."""
    stopping.clear()
    ended = asyncio.Event()
    loops = asyncio.gather(*(_repeat(job, ended) for job in jobs))
    try:
        yield
    finally:
        stopping.set()
        ended.set()
        await loops


async def _repeat(job: Job, ended: asyncio.Event) -> None:
    in_outage = False
    with ThreadPoolExecutor(1, job.name) as thread:
        while not ended.is_set():
            pause = max(job.seconds, SECONDS_AFTER_FAILURE)
            try:
                pause = job.busy_seconds if await _call(job.step, thread) else job.seconds
                in_outage = False
            except Unavailable as error:
                if not in_outage:  # An outage is logged once, however long it lasts.
                    log.warning("%s is postponed: %s", job.name, error)
                in_outage = True
            except Exception:
                log.exception("%s failed", job.name)
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), pause)
        if job.finish:
            try:
                await _call(job.finish, thread)
            except Exception:  # The other jobs must still be waited for.
                log.exception("%s failed to finish", job.name)


async def _call(step: Step, thread: Executor) -> object:
    if inspect.iscoroutinefunction(step):
        return await step()
    return await asyncio.get_running_loop().run_in_executor(thread, step)
