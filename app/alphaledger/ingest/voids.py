"""Remove data from an experiment: void a batch, or discard an open upload."""

from functools import partial

from alphaledger.errors import Conflict, NotFound
from alphaledger.experiments import overrides
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store
from alphaledger.schemas.changes import Override
from alphaledger.schemas.experiment import Flag


def void_batch(snapshot: Snapshot, number: int, reason: str) -> Change:
    """Void a batch, with the other parts of its upload but not the others that shared its look."""
    connection, record = snapshot.connection, snapshot.record
    batch = store.find(connection, record.number, number)
    if batch is None:
        raise NotFound(f'"{snapshot.view.id}" has no batch {number}')
    record.require_running("its batches can't be voided")
    if batch.voided:
        return Change()
    if batch.joined is None:
        raise Conflict(f'batch {number} is part of the open upload "{batch.upload}"; discard that instead')
    what, voided = f"Batch {number}", {number}
    if batch.upload:
        what += f', with the rest of upload "{batch.upload}",'
        parts = store.live_batches(connection, record.number, batch.joined - 1, batch.joined)
        voided = {part.batch.number for part in parts}
    detail = f"{what} was voided: {reason}. The guarantee holds only if that choice ignored the outcomes"
    setup = record.setup.replace(seen=snapshot.seen)
    if snapshot.seen != "nothing":
        action = f"voided batch {number}"
        override = Override(by=snapshot.caller.name, at=snapshot.time, reason=reason, action=action)
        setup = overrides.recorded(setup, override)
    return reanalysed(snapshot, setup, Flag(check="voided", detail=detail), voided).preceded_by(
        log=[LogLine("void", {}, {"batch": number, "upload": batch.upload, "reason": reason})],
        writes=[partial(store.void, batch=batch, reason=reason)],
    )


def discard(snapshot: Snapshot, upload: str) -> Change:
    if not store.open_parts(snapshot.connection, snapshot.record.number, upload):
        raise NotFound(f'"{snapshot.view.id}" has no open upload "{upload}"')
    return Change(
        log=[LogLine("discard", {"upload": upload}, {})],
        writes=[partial(store.discard_upload, upload=upload)],
    )
