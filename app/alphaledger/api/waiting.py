"""Wait for a lock in the event loop, where a waiter takes no thread and no connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from starlette.concurrency import run_in_threadpool

from alphaledger.store.database import BRIEF_WAIT_SECONDS, Database, brief_waits
from alphaledger.store.locks import Locked

Result = TypeVar("Result")
# A try that lasts longer has got its lock, or is at long work that needs none yet.
TRY_SECONDS = 4 * BRIEF_WAIT_SECONDS

_queues = WeakValueDictionary[tuple[Database, str], asyncio.Lock]()


async def in_thread(work: Callable[[], Result]) -> Result:
    """One try, which raises `Locked` rather than wait."""
    with brief_waits():
        return await run_in_threadpool(work)


async def pause(since: float) -> None:
    """Between two tries: a tenth of the wait so far, so that a lock that stays costs little work."""
    await asyncio.sleep(min(max(0.01, (time.monotonic() - since) / 10), 0.5))


async def until_unlocked(database: Database, attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Tries again while it is `Locked`, up to the timeout. Those who want the same lock try one at a time."""
    started = time.monotonic()
    try:
        return await attempt()
    except Locked as error:
        # Its traceback would keep all that the try had in memory.
        subject = error.subject
    while True:
        queue = _queues.setdefault((database, subject), asyncio.Lock())
        try:
            async with asyncio.timeout(started + database.lock_seconds - time.monotonic()):
                await asyncio.sleep(0)  # Where a timeout that has passed takes effect.
                await queue.acquire()
        except TimeoutError:
            raise Locked(subject) from None
        trying = asyncio.ensure_future(attempt())
        try:
            await asyncio.wait([trying], timeout=TRY_SECONDS)
            if trying.done() and isinstance(trying.exception(), Locked):
                await pause(started)
        finally:
            queue.release()
        try:
            return await trying
        except Locked as error:
            subject = error.subject
        del trying
