"""Store batches, each whole or not at all, and take the look that follows them.

`parse` reads the bodies while no lock is held. `store` then passes them to `decide`, under the experiment's
lock, and commits what it returns. Batches that are stored in one call share a look where they can, but each
has its own outcome, its own statistics and its own rows.
"""

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import reduce
from operator import add

from sqlalchemy import Connection

from alphaledger.analysis.serialization import pack_batch_stats, unpack_batch_stats
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.context import Service
from alphaledger.errors import Conflict, Invalid, Refusal, Unavailable
from alphaledger.experiments import records, reuse
from alphaledger.experiments.finalize import finalize_if_settled
from alphaledger.experiments.present import presenter
from alphaledger.experiments.quantile_limits import pin_if_ready
from alphaledger.experiments.records import ExperimentHead, StoredExperiment
from alphaledger.experiments.write import commit, replay
from alphaledger.experiments.write.change import Change, LogLine, Write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import repeats
from alphaledger.ingest import store as batch_store
from alphaledger.ingest.admission import (
    check_earlier_units_are_left_out,
    check_fairness,
    check_other_phases_are_whole,
    check_place,
    check_sequence,
)
from alphaledger.ingest.preparation import Prepared, Submission, placed, prepare, without_repeated_units
from alphaledger.ingest.store import BatchRow, StoredBatch
from alphaledger.people.access import Caller

__all__ = ["Outcome", "Stored", "Submission", "decide", "ingest", "parse", "preview", "store"]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stored:
    """What the sender of a stored batch is told."""

    batch: BatchRow
    view: str
    """The experiment as JSON, which is written once for all the batches of a look."""
    new: bool = True
    """False if the request was a retry."""


Outcome = Stored | Exception


@dataclass(frozen=True)
class Ingestion(Change):
    """The change that stores the batches of one look."""

    outcomes: Mapping[int, Outcome] = field(default_factory=dict)
    """By the key under which `decide` was given each batch. A batch that is missing needs another look."""
    new_units: repeats.NewUnits | None = None


def ingest(service: Service, caller: Caller, id: str, submission: Submission) -> Stored:
    """Store one batch, or raise its refusal."""
    (outcome,) = store(service, caller, id, parse(service, caller, id, [submission]))
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def preview(service: Service, caller: Caller, id: str, submission: Submission) -> None:
    """Raise the refusal that `ingest` would raise now, and store nothing."""
    (outcome,) = parse(service, caller, id, [submission])
    if isinstance(outcome, Prepared):
        outcome = commit.preview(service, caller, id, decide, {0: outcome}).outcomes[0]
    if isinstance(outcome, Exception):
        raise outcome


def parse(
    service: Service, caller: Caller, id: str, submissions: Sequence[Submission]
) -> list[Prepared | Outcome]:
    """Do the slow work that needs no lock. A retry or an invalid body already has its outcome here."""
    with service.database.read() as connection:
        head = records.head(connection, caller, id)
        retries = _retries(service, connection, id, head.number, submissions)
        if any(each.kind == "observations" for each in submissions):
            repeats.warm_cache(service, connection, head)
    return _prepared(service, head, retries, submissions)


def store(service: Service, caller: Caller, id: str, parsed: Sequence[Prepared | Outcome]) -> list[Outcome]:
    """Commit the batches in as few looks as they can share, and give the outcome of each."""
    outcomes = {at: each for at, each in enumerate(parsed) if not isinstance(each, Prepared)}
    waiting = {at: each for at, each in enumerate(parsed) if isinstance(each, Prepared)}
    while waiting:
        try:
            outcomes |= _commit_one_look(service, caller, id, waiting)
        except Exception as error:  # The batches of earlier looks are stored, and must still be told so.
            if len(waiting) == 1 or isinstance(error, Unavailable):
                outcomes |= dict.fromkeys(waiting, error)
            else:  # One of them may be the cause, so each is tried alone.
                outcomes |= {at: store(service, caller, id, [each])[0] for at, each in waiting.items()}
        waiting = {at: each for at, each in waiting.items() if at not in outcomes}
    return [outcomes[at] for at in range(len(parsed))]


def _commit_one_look(
    service: Service, caller: Caller, id: str, waiting: Mapping[int, Prepared]
) -> dict[int, Outcome]:
    written = commit.write(service, caller, id, decide, waiting)
    text = written.text
    try:
        if written.change.new_units:
            repeats.remember(service.seen, written.change.new_units)
        if written.change.view:
            view = finalize_if_settled(service, pin_if_ready(service, written.view))
            text = text if view is written.view else view.model_dump_json()
    except Exception:  # The batches are stored, so no sender may get an error. The next look tries again.
        log.exception('the steps that follow a look at "%s" failed', id)
    return {
        at: replace(outcome, view=text) if isinstance(outcome, Stored) else outcome
        for at, outcome in written.change.outcomes.items()
    }


def decide(snapshot: Snapshot, waiting: Mapping[int, Prepared]) -> Ingestion:
    """Accept or refuse the first batch, and each of the others that can share its look."""
    record, submissions = snapshot.record, [each.submission for each in waiting.values()]
    retries = _retries(snapshot.service, snapshot.connection, snapshot.view.id, record.number, submissions)
    current = dict(
        zip(waiting, _prepared(snapshot.service, record, retries, list(waiting.values())), strict=True)
    )
    outcomes: dict[int, Outcome] = {at: e for at, e in current.items() if not isinstance(e, Prepared)}
    group = _one_look({at: each for at, each in current.items() if isinstance(each, Prepared)})

    sent_before = repeats.earlier_rows(snapshot, list(group.values()))
    accepted, total = dict[int, Prepared](), None
    for at, batch in group.items():
        try:
            new = batch if sent_before is None else without_repeated_units(batch, sent_before)
            new = placed(snapshot.service.settings, snapshot.connection, record.number, new)
            check_place(snapshot.connection, record, new.submission.params, new.phase)
            with_new = total + new.stats if total else _with_earlier_parts(snapshot, new)
            _check(snapshot, new, with_new)
        except Refusal as refusal:
            outcomes[at] = refusal
        else:
            accepted[at], total = new, with_new
    if total is None:
        return Ingestion(outcomes=outcomes)

    numbered = dict(enumerate(accepted.values(), record.row.batches + 1))
    rows = [_row(batch, number, max(numbered), snapshot.time) for number, batch in numbered.items()]
    outcomes |= {at: Stored(row, record.row.view) for at, row in zip(accepted, rows, strict=True)}
    lines = [_log_line(row, numbered[row.number]) for row in rows]
    return replace(_added(snapshot, rows, numbered, total), outcomes=outcomes, log=lines)


def _log_line(row: BatchRow, batch: Prepared) -> LogLine:
    sent = {"batch": row.number, "kind": row.kind, "rows": row.rows, "digest": row.digest}
    sent |= {"name": name} if (name := batch.submission.params.name) else {}
    return LogLine("batch", {}, sent, by=batch.submission.sender)


def _retries(
    service: Service, connection: Connection, id: str, experiment: int, submissions: Sequence[Submission]
) -> dict[str | None, Stored]:
    """Give the answer to a retry, for each of these submissions' keys that a stored batch has."""
    keys = [each.key for each in submissions if each.key]
    if not (keys and (found := batch_store.live_with_keys(connection, experiment, keys))):
        return {}
    view = presenter.read(connection, service.settings, id).model_dump_json()
    return {batch.key: Stored(batch, view, new=False) for batch in found}


def _prepared(
    service: Service,
    experiment: ExperimentHead | StoredExperiment,
    retries: Mapping[str | None, Stored],
    batches: Sequence[Submission | Prepared],
) -> list[Prepared | Outcome]:
    """Read the bodies under the experiment's setup, except those whose outcome or reading is known."""
    known = [_known(service, experiment, retries, each) for each in batches]
    read = prepare(
        service.settings, experiment.setup, [each for each in known if isinstance(each, Submission)]
    )
    return [read.pop(0) if isinstance(each, Submission) else each for each in known]


def _known(
    service: Service,
    experiment: ExperimentHead | StoredExperiment,
    retries: Mapping[str | None, Stored],
    batch: Submission | Prepared,
) -> Submission | Prepared | Outcome:
    submission = batch.submission if isinstance(batch, Prepared) else batch
    if retry := retries.get(submission.key):
        try:
            digest = batch.digest if isinstance(batch, Prepared) else batch.digest(service.settings)
        except Refusal as refusal:
            return refusal
        if retry.batch.digest != digest:
            return Invalid(
                f"this `Idempotency-Key` was used for batch {retry.batch.number}, with another body,"
                " phase or time; a new batch needs a new key",
                code="key_reused",
            )
        return retry
    if experiment.row.status == "finalized":
        return records.finalized(experiment.setup.design.id, "it takes no more data")
    return batch if isinstance(batch, Prepared) and batch.setup is experiment.setup else submission


def _one_look(waiting: Mapping[int, Prepared]) -> dict[int, Prepared]:
    """Choose the first batch, and those that add up with it.

    A batch that has a key, a body or a unit in common with one before it is left for the next look. There
    the ordinary checks find that one among the stored batches.
    """
    if len(waiting) <= 1:
        return dict(waiting)
    first = next(iter(waiting.values()))
    group, taken = dict[int, Prepared](), set[Hashable]()
    for at, batch in waiting.items():
        units = [] if batch.hashes is None else batch.hashes.tolist()
        own = {batch.submission.key or batch.digest, *units}
        if batch is first or (batch.adds_up_with(first) and taken.isdisjoint(own)):
            group[at] = batch
        taken |= own | {batch.digest}
    return group


def _with_earlier_parts(snapshot: Snapshot, batch: Prepared) -> BatchStats:
    """Return the batch's statistics or, if it completes an upload, those of the whole upload."""
    params = batch.submission.params
    if not params.upload or params.more:
        return batch.stats
    parts = batch_store.stats_of_open_parts(snapshot.connection, snapshot.record.number, params.upload)
    return reduce(add, [*map(unpack_batch_stats, parts), batch.stats])


def _check(snapshot: Snapshot, batch: Prepared, total: BatchStats) -> None:
    """Refuse a batch that does not fit what is stored. `total` adds it to the others in its look."""
    connection, record, params = snapshot.connection, snapshot.record, batch.submission.params
    # Without a key, a watermark or unit ids, only its bytes tell a batch from its own retry.
    has_identity = batch.hashes is not None or batch.submission.key or params.until or total.origins
    if not has_identity and (twin := batch_store.live_by(connection, record.number, "digest", batch.digest)):
        raise Conflict(
            f"this body is identical to batch {twin.number}, and would count twice;"
            " if it really is new data, send it with an `Idempotency-Key` of its own",
            code="duplicate_batch",
        )
    check_sequence(record.setup, record.state.totals, record.view.phases, total, batch.as_of)
    if not params.more:
        check_other_phases_are_whole(record.setup, record.state.totals, total, params)
        check_earlier_units_are_left_out(connection, record, total, params, batch.hashes is not None)
    check_fairness(connection, record, batch.stats, batch.as_of or params.until)
    _, units, data = batch.blobs or (0, None, None)
    reuse.check_first_batch(connection, record, batch.stats, units, data)


def _row(batch: Prepared, number: int, last: int, time: datetime) -> BatchRow:
    params = batch.submission.params
    return BatchRow(
        number=number,
        kind=batch.submission.kind,
        key=batch.submission.key,
        digest=batch.digest,
        upload=params.upload,
        joined=None if params.more else last,
        phase=batch.phase + 1,
        phases=len(batch.setup.phases),
        as_of=batch.as_of,
        until=params.until,
        rows=batch.rows,
        skipped=batch.skipped,
        voided=None,
        created_at=time,
    )


def _added(
    snapshot: Snapshot, rows: list[BatchRow], numbered: Mapping[int, Prepared], total: BatchStats
) -> Ingestion:
    """Give the change that stores these batches and, unless their upload stays open, takes their look."""
    connection, record, setup, last = snapshot.connection, snapshot.record, snapshot.setup, rows[-1]
    stored = [StoredBatch(row, pack_batch_stats(numbered[row.number].stats)) for row in rows]
    blobs = [batch.blobs._replace(number=number) for number, batch in numbered.items() if batch.blobs]
    writes: list[Write] = [lambda writer, number: batch_store.add(writer, number, stored, blobs)]
    if last.joined is None:
        return Ingestion(columns={"batches": last.number}, writes=writes)
    if upload := last.upload:
        writes.append(lambda writer, number: batch_store.close_upload(writer, number, upload, last.number))
    superseded: Sequence[int] = ()
    if setup.design.feeding.restates and blobs:
        superseded = batch_store.complete_with_rows(connection, record.number, last.phase)
        writes.append(lambda writer, number: batch_store.delete_rows(writer, number, superseded))
    view, looked = replay.step(setup, record.state, record.view, total, last, secondaries=True)
    state = looked[0].state if looked else record.state
    return Ingestion(
        view=reuse.screened(connection, record, setup, state, view, blobs, superseded),
        state=state,
        looks=[looked[1]] if looked else [],
        new_units=repeats.NewUnits.of(record.number, numbered),
        columns={"batches": last.number},
        writes=writes,
    )
