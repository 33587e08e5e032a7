"""Ask for a refresh, and wait for it. The refresher may be on another replica."""

import asyncio
import time
from collections.abc import Collection

from alphaledger.context import Service
from alphaledger.errors import Conflict, Unavailable
from alphaledger.events.refresh import store
from alphaledger.events.refresh.store import RefreshRow
from alphaledger.experiments import finalize, records
from alphaledger.experiments.present import presenter
from alphaledger.people.access import Caller
from alphaledger.schemas.experiment import Finalization

LONGEST_WAIT_SECONDS = 100
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.02, 0.25


async def before_finalizing(
    service: Service, caller: Caller, id: str, request: Finalization, etags: Collection[str]
) -> None:
    """Bring in all that was acknowledged. To finalize during a load is to say that it is complete.

    That could announce a pass, so it is only said for a request that is about to be carried out.
    """
    await refreshed(service, caller, id, strict=False, ends_load=False)
    if await asyncio.to_thread(finalize.would_end_load, service, caller, id, request, etags):
        await refreshed(service, caller, id, strict=False)


async def refreshed(
    service: Service, caller: Caller, id: str, strict: bool = True, ends_load: bool = True
) -> None:
    """Return once the results hold all that was acknowledged before the call.

    Unless `strict`, another feed is no error, and nor is a refresh that fails or is overdue.
    With `ends_load`, the caller says that no more of the past is on its way.
    """
    number, asked = await asyncio.to_thread(_ask, service, caller, id, strict, ends_load)
    deadline, pause = time.monotonic() + LONGEST_WAIT_SECONDS, FIRST_PAUSE_SECONDS
    while asked and (row := await asyncio.to_thread(_find, service, number)):
        if row.answered >= asked:
            if row.problem and strict:
                raise Conflict(f'"{id}" could not be refreshed: {row.problem}')
            return
        if not strict and presenter.is_overdue(service.settings, row.current_at):
            return
        if time.monotonic() > deadline or service.stopping.is_set():
            raise Unavailable(f'"{id}" has not been refreshed yet. Nothing is lost; try again shortly')
        await asyncio.sleep(pause := min(1.2 * pause, LONGEST_PAUSE_SECONDS))


def _ask(service: Service, caller: Caller, id: str, strict: bool, ends_load: bool) -> tuple[int, int | None]:
    with service.database.read() as connection:
        head = records.head(connection, caller, id)
        followed = store.find(connection, head.number)
    if strict and not head.setup.design.feeding.joins:
        raise Conflict(f'"{id}" has no events feed, so its results are current after every batch')
    if not followed:
        return head.number, None
    with service.database.write() as connection:
        if ends_load:
            store.note_loaded(connection, head.number)
        return head.number, store.ask(connection, head.number)


def _find(service: Service, number: int) -> RefreshRow | None:
    with service.database.read() as connection:
        return store.find(connection, number)
