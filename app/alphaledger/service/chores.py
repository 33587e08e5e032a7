"""What every process does beside answering requests. Any number of them may do so at once."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from alphaledger.errors import Unavailable
from alphaledger.service import finalization, learning, overview, retention, upgrade
from alphaledger.service.context import Service

Chore = Callable[[Service], None]
# Each with the seconds between its rounds.
CHORES: dict[Chore, float] = {
    upgrade.analyse_outdated: 60,  # During a rolling upgrade, the old release may still register some.
    finalization.finalize_settled: 60,
    overview.add_headlines: 60,
    learning.keep_missing_outcomes: 600,
    retention.sweep: 600,
}

log = logging.getLogger(__name__)


async def run(service: Service, stopping: asyncio.Event, more: Mapping[Chore, float]) -> None:
    """Until `stopping` is set. A chore that is under way then ends at its next step."""
    service.stopping.clear()
    chores = asyncio.gather(*(_repeat(service, *each, stopping) for each in {**CHORES, **more}.items()))
    await stopping.wait()
    service.stopping.set()
    await chores


async def _repeat(service: Service, chore: Chore, seconds: float, stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        try:
            await asyncio.to_thread(chore, service)
        except Unavailable as error:
            log.warning("%s is put off: %s", chore.__name__, error)
        except Exception:
            log.exception("%s failed", chore.__name__)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), seconds)
