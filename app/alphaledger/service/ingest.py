"""Store a batch, whole or not at all, and take the look that follows it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import Connection, RowMapping

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.analysis.packing import pack_post, pack_state, unpack_post
from alphaledger.errors import Conflict, Invalid, Unavailable
from alphaledger.schemas.data import Delivery, Receipt
from alphaledger.service import records, repeats, replay
from alphaledger.service.access import Caller
from alphaledger.service.admission import check_sequence
from alphaledger.service.context import Service, now
from alphaledger.service.finalization import finalize_if_settled
from alphaledger.service.parcel import Kind, Parcel, prepare
from alphaledger.service.records import Record
from alphaledger.store import batches
from alphaledger.tables.body import Body


@dataclass(frozen=True)
class Submission:
    kind: Kind
    body: Body
    delivery: Delivery
    key: str | None = None

    def digest(self, service: Service) -> str:
        to = self.delivery
        context = f"{self.kind} {to.phase or 1} {to.as_of} {to.until}"
        return self.body.digest(context, service.settings.max_decompressed_bytes)


def post(service: Service, secret: str, id: str, submission: Submission) -> tuple[Receipt, bool]:
    """Ingest on behalf of a token."""
    caller, head = records.with_token(service, secret, "write", id, "head", submission.key)
    return ingest(service, caller, id, submission, None if head.row["retried"] else head)


def ingest(
    service: Service, caller: Caller, id: str, submission: Submission, before: Record | None = None
) -> tuple[Receipt, bool]:
    """The receipt, and whether the batch is new rather than a retry.

    `before` is the experiment as it stood when no batch had the submission's key, if that is known.
    """
    if before is None:
        with service.database.read() as connection:
            before = records.head(connection, caller, id)
            first = _first_try(connection, before, submission)
            retried = first and records.load(connection, caller, id)
        if first and retried:
            return _retry(retried, first, submission.digest(service)), False
    parcel = prepare(service.settings, before.setup, submission.kind, submission.body, submission.delivery)
    digest = submission.digest(service)
    with service.database.write() as connection:
        record = _locked(connection, caller, id)
        if record.row["batches"] != before.row["batches"] and (
            first := _first_try(connection, record, submission)
        ):
            return _retry(record, first, digest), False
        record.require_running("it takes no more data")
        if record.row["setup"] != before.row["setup"]:
            parcel = prepare(
                service.settings, record.setup, submission.kind, submission.body, submission.delivery
            )
        receipt, committed = _store(service, connection, record, submission, parcel, digest)
    committed()
    return receipt.model_copy(update={"experiment": finalize_if_settled(service, receipt.experiment)}), True


def _first_try(connection: Connection, record: Record, submission: Submission) -> RowMapping | None:
    return batches.live_by(connection, record.number, "key", submission.key) if submission.key else None


def _retry(record: Record, first: RowMapping, digest: str) -> Receipt:
    if first["digest"] != digest:
        raise Invalid(
            f"this Idempotency-Key was used for batch {first['number']}, with another body, phase or time;"
            " a new batch needs a new key"
        )
    return Receipt(
        batch=first["number"], rows=first["rows"], skipped=first["skipped"], experiment=record.view
    )


def _locked(connection: Connection, caller: Caller, id: str) -> Record:
    """During a rolling upgrade, the last look may have come from another release."""
    record = records.load(connection, caller, id, lock=True)
    if record.row["analysis_version"] > ANALYSIS_VERSION:
        raise Unavailable("a newer release has analysed this experiment; try again")
    if record.row["analysis_version"] < ANALYSIS_VERSION and record.view.status == "running":
        replay.rebuild(connection, record)
        return records.load(connection, caller, id)
    return record


def _store(
    service: Service,
    connection: Connection,
    record: Record,
    submission: Submission,
    parcel: Parcel,
    digest: str,
) -> tuple[Receipt, Callable[[], None]]:
    """The receipt, and what to do once the transaction has committed."""
    setup, to, number = record.setup, submission.delivery, record.row["batches"] + 1
    _check_order(connection, record, to, parcel)
    search = None
    # Every snapshot has the same units again, so there only the parts of one upload must not overlap.
    snapshots = setup.design.feeding.restates
    if parcel.frame is not None and parcel.hashes is not None:
        if to.upload or not snapshots:
            units = parcel.frame[setup.design.columns.unit or ""]
            search = repeats.search(
                service, connection, record, units, parcel.hashes, to.upload if snapshots else None
            )
            parcel = parcel.without(setup, search.earlier, to) if search.earlier else parcel
    elif not (submission.key or to.until or parcel.post.origins) and (
        twin := batches.live_by(connection, record.number, "digest", digest)
    ):
        raise Conflict(
            f"this body is identical to batch {twin['number']}, and would count twice;"
            " if it really is new data, send it with an Idempotency-Key of its own"
        )
    batch: dict[str, Any] = {
        "experiment": record.number,
        "number": number,
        "kind": submission.kind,
        "key": submission.key,
        "digest": digest,
        "upload": to.upload,
        "joined": None if to.more else number,
        "phase": parcel.phase + 1,
        "phases": len(setup.phases),
        "as_of": parcel.as_of,
        "until": to.until,
        "rows": parcel.rows,
        "skipped": parcel.skipped,
        "created_at": now(),
    }
    batches.add(connection, **batch, tally=pack_post(parcel.post), units=parcel.units, data=parcel.data)
    state, view = record.state, record.view
    if not to.more:
        parts = batches.close_upload(connection, record.number, to.upload, number) if to.upload else []
        whole = reduce(add, [*(unpack_post(part, parcel.phase) for part in parts), parcel.post])
        view, looked = replay.step(setup, state, view, whole, batch, secondaries=True)
        if looked:
            standing, look = looked
            state = standing.state
            replay.store_look(connection, record, look)
    records.save(connection, record, view, state=pack_state(state), batches=number)

    def committed() -> None:
        if search and parcel.hashes is not None:
            search.remember(service, parcel.hashes, number)

    return Receipt(batch=number, rows=parcel.rows, skipped=parcel.skipped, experiment=view), committed


def _check_order(connection: Connection, record: Record, to: Delivery, parcel: Parcel) -> None:
    """Refuse a batch that does not follow what is stored."""
    phase = record.view.phases[parcel.phase]
    check_sequence(record.setup, record.state.totals, record.view.phases, parcel.post, parcel.as_of)
    if to.until and to.after != phase.watermark:
        stands = f"at {phase.watermark.isoformat()}" if phase.watermark else "unset"
        raise Conflict(f"the watermark of phase {phase.phase} is {stands}; another run has moved it")
    if to.upload and (part := batches.live_by(connection, record.number, "upload", to.upload)):
        if part["joined"]:
            raise Conflict(f'the upload "{to.upload}" is complete; a new upload needs a new id')
        if (part["phase"], part["as_of"]) != (phase.phase, to.as_of):
            raise Conflict(f'all parts of the upload "{to.upload}" need the same phase and as_of')
    if (
        to.upload
        and to.part
        and to.part != (held := batches.open_parts(connection, record.number, to.upload)) + 1
    ):
        raise Conflict(f'this is part {to.part} of the upload "{to.upload}", which holds {held} so far')
