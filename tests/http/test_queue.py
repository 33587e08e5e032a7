"""The write queue, without HTTP."""

import asyncio
import threading

from alphaledger.http.queue import WriteQueue


def test_a_cancelled_write_is_dropped_unless_it_has_started(api):
    done, started, go_on = [], threading.Event(), threading.Event()

    def slow():
        started.set()
        go_on.wait(60)
        done.append("started")

    async def scenario():
        queue = WriteQueue(api.service)
        works = slow, lambda: done.append("waiting"), lambda: done.append("last")
        *cancelled, last = (asyncio.create_task(queue.run("subject", work)) for work in works)
        await asyncio.to_thread(started.wait, 60)
        for task in cancelled:
            task.cancel()
        await asyncio.wait(cancelled)
        go_on.set()
        await last

    asyncio.run(scenario())
    assert done == ["started", "last"]
