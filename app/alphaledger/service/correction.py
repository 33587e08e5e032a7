"""Take data back: void a batch, or discard an open upload."""

from sqlalchemy import Connection

from alphaledger.analysis.packing import pack_post
from alphaledger.errors import Conflict, NotFound
from alphaledger.schemas.data import Voiding
from alphaledger.schemas.experiment import Experiment, Flag
from alphaledger.schemas.overrides import Override
from alphaledger.service import overrides, reanalysis, records, stored_posts
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.service.kept_rows import BATCH, with_rows
from alphaledger.service.reanalysis import Change
from alphaledger.service.records import StoredExperiment
from alphaledger.service.seen import seen
from alphaledger.store import batches
from alphaledger.store.batches import SHARED


def void(service: Service, caller: Caller, id: str, number: int, request: Voiding) -> Experiment:
    """The parts of an upload are voided together. Batches that only happened to share a look are not."""
    time = now()

    def work(locked: Change) -> Experiment:
        connection, record = locked.connection, locked.record
        batch = batches.find(connection, record.number, number)
        if batch is None:
            raise NotFound(f'"{id}" has no batch {number}')
        record.require_running("its batches stand")
        if batch.voided:
            return record.view
        if batch.joined is None:
            raise Conflict(
                f'batch {number} is part of the open upload "{batch.upload}"; discard that instead'
            )
        _tally_apart(connection, record, batch.joined)
        batches.void(connection, record.number, batch, request.reason)
        locked.log("void", {}, {"batch": number, "upload": batch.upload, "reason": request.reason})
        what = f"Batch {number}" + (f', with the rest of upload "{batch.upload}",' if batch.upload else "")
        detail = (
            f"{what} was voided: {request.reason}."
            " The guarantee holds only if that choice ignored the outcomes"
        )
        setup = record.setup.replace(seen=seen(connection, record))
        if setup.seen != "nothing":
            override = Override(
                by=caller.name, at=time, reason=request.reason, action=f"voided batch {number}"
            )
            setup = overrides.recorded(locked, setup, override)
        return locked.rebuild(setup, Flag(check="voided", detail=detail), edited=batch.joined)

    return reanalysis.change(service, caller, id, work)


def _tally_apart(connection: Connection, record: StoredExperiment, joined: int) -> None:
    """Give each batch of a group a tally of its own."""
    group = list(batches.tallies(connection, record.number, joined - 1, joined))
    if group[0].tally != SHARED:
        return
    (counted,), phase = with_rows(connection, record.number, group), group[0].batch.phase - 1
    assert counted.rows is not None  # A running experiment keeps them.
    parts = counted.rows.partition_by(BATCH)
    tallies = {part[BATCH][0]: pack_post(stored_posts.of_rows(record.setup, part, phase)) for part in parts}
    batches.set_tallies(connection, record.number, tallies)


def discard_upload(service: Service, caller: Caller, id: str, upload: str) -> None:
    with service.database.write() as connection:
        record = records.load(connection, caller, id, lock=True)
        if not batches.discard_upload(connection, record.number, upload):
            raise NotFound(f'"{id}" has no open upload "{upload}"')
