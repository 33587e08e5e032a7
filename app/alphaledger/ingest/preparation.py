"""Parse, check, reduce and compress submitted batches. Only `placed` needs the database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial, reduce
from operator import add
from typing import TypeVar

import polars as pl
from sqlalchemy import Connection

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.errors import Invalid
from alphaledger.ingest import placement, stored_rows
from alphaledger.ingest.admission import check_as_of_is_wanted, check_limits_are_known, check_params
from alphaledger.ingest.placement import ENTERED, PHASE
from alphaledger.ingest.store import Blobs, Kind
from alphaledger.people.access import Caller
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.population import Omitted
from alphaledger.settings import Settings
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Column, listed, quoted
from alphaledger.tables.read import Limits, read_table
from alphaledger.tables.reduce.exclusion import without_excluded
from alphaledger.tables.reduce.repeats import Hashes, hash_units, without_repeats
from alphaledger.tables.reduce.restatements import read_restatement, stats_of_restatement
from alphaledger.tables.reduce.rows import declared_columns, reduce_rows, to_blob, with_arms
from alphaledger.tables.reduce.summaries import read_summaries, stats_of_summaries

Item = TypeVar("Item")

NOT_FOR_SUMMARIES = (
    "summaries can't be filtered. Send rows, or leave those units out of the summaries instead"
)


@dataclass(frozen=True)
class Submission:
    """A batch as its sender sent it."""

    kind: Kind
    body: Body
    params: BatchParams
    key: str | None = None
    sender: Caller | None = None
    """Who sent it, if it is stored together with other callers' batches."""

    def digest(self, settings: Settings) -> str:
        """Hash what a retry must repeat exactly."""
        context = f"{self.kind} {self.params.phase or 1} {self.params.as_of} {self.params.until}"
        if self.params.time or self.params.headers:
            context += f" {self.params.time} {sorted(self.params.headers.items())}"
        return self.body.digest(context, settings.max_decompressed_bytes)


@dataclass(frozen=True)
class Prepared:
    """A batch that is ready to be stored. Its rows are compressed, since it may have to wait its turn."""

    submission: Submission
    digest: str
    setup: Setup
    """The setup under which it was read."""
    phase: int
    """The index of its phase, or of the latest if its units are in several."""
    as_of: datetime | None
    stats: BatchStats
    rows: int
    blobs: Blobs | None = None
    hashes: Hashes | None = None
    """The hashes of its units' ids, if it has ids."""
    skipped: int = 0
    frame: pl.DataFrame | None = None
    """Its rows, from when they are read until they are compressed."""
    is_placed: bool = True
    """False until `placed` has found its units' phases. Until then its rows have no statistics."""

    @property
    def memory(self) -> int:
        blobs = len(self.blobs.units or b"") + len(self.blobs.data) if self.blobs else 0
        return blobs + (0 if self.hashes is None else self.hashes.nbytes)

    def adds_up_with(self, other: "Prepared") -> bool:
        """Say whether the two can share a look."""
        own, theirs = ((each.submission.kind, each.phase, each.as_of) for each in (self, other))
        return own == theirs and not (self._needs_its_own_look or other._needs_its_own_look)

    @property
    def _needs_its_own_look(self) -> bool:
        params = self.submission.params
        replaces_totals = self.setup.design.feeding.restates or self.stats.origins or self.stats.open
        return bool(replaces_totals or params.upload or params.until or not self.is_placed)


def prepare(
    settings: Settings, setup: Setup, submissions: Sequence[Submission]
) -> list[Prepared | Exception]:
    """Prepare each submission under this setup, or give its refusal.

    Each step takes all of them before the next begins. Its code then stays in the processor's cache, which
    halves the time of small batches.
    """
    batches = _each(partial(_read, settings, setup), submissions)
    for step in _reduced, _hashed, _compressed, _without_own_repeats:
        batches = _each(step, batches)
    return batches


def _each(step: Callable[[Item], Prepared], items: Sequence[Item | Exception]) -> list[Prepared | Exception]:
    outcomes = list[Prepared | Exception]()
    for item in items:
        try:
            outcomes.append(item if isinstance(item, Exception) else step(item))
        except Exception as error:  # Whatever one body causes, the other batches go on.
            outcomes.append(error)
    return outcomes


def _read(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    if submission.kind == "restatement":
        return _of_restatement(settings, setup, submission)
    params, body, unit = submission.params, submission.body, setup.design.columns.unit
    has_ids = submission.kind == "observations" and unit is not None
    check_params(setup, params, has_ids)
    check_as_of_is_wanted(setup, params)
    placement.check_can_be_divided(setup, params, has_ids)
    phase, is_placed = placement.latest_phase(setup, params), not placement.is_needed(setup, params, has_ids)
    if submission.kind == "summaries":
        return replace(_of_summaries(settings, setup, submission, phase), is_placed=is_placed)
    columns = table_columns(setup, params)
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    frame = read_table(body.data, body.media_type, [*columns.values()], gzipped=body.gzipped, limits=limits)
    if params.columns or params.time:
        frame = frame.rename({column.name: name for name, column in columns.items()})
    read = submission, submission.digest(settings), setup, phase, params.as_of
    return Prepared(*read, BatchStats({}), frame.height, frame=frame, is_placed=is_placed)


def _reduced(batch: Prepared) -> Prepared:
    if batch.frame is None or not batch.is_placed:
        return batch
    design, frame = batch.setup.design, batch.frame
    if PHASE in frame.columns:
        stats = _of_phases(batch.setup, frame, batch.phase)
    else:
        frame = with_arms(batch.setup, frame, batch.phase)
        stats = _of_eligible_rows(batch.setup, frame, batch.phase)
    if not (design.columns.unit or design.feeding.restates):
        stats = stats.fingerprinted()
    return replace(batch, stats=_with_mixed_units(stats, batch.submission.params), frame=frame)


def _hashed(batch: Prepared) -> Prepared:
    if batch.frame is None or not (unit := batch.setup.design.columns.unit):
        return batch
    return replace(batch, hashes=hash_units(batch.frame.get_column(unit)))


def _compressed(batch: Prepared) -> Prepared:
    if batch.frame is None:
        return batch
    unit, others = batch.setup.design.columns.unit, batch.frame.clone()
    ids = to_blob(others.drop_in_place(unit).to_frame()) if unit else None
    return replace(batch, blobs=Blobs(0, ids, to_blob(others)), frame=None)


def _without_own_repeats(batch: Prepared) -> Prepared:
    has_repeats = batch.hashes is not None and (batch.hashes[1:] == batch.hashes[:-1]).any()
    return without_repeated_units(batch) if has_repeats else batch


def table_columns(setup: Setup, params: BatchParams) -> dict[str, Column]:
    """List the columns to read from the sender's table, by the names that they have once they are read."""
    columns = {each.name: each for each in declared_columns(setup.design, setup.eligibility.columns)}
    for name, header in params.headers.items():
        if name not in columns:
            raise Invalid(f"the design reads {listed(list(columns))}, not {quoted(name)}", field="columns")
        columns[name] = replace(columns[name], name=header)
    if params.time and len(setup.phases) > 1:
        columns[ENTERED] = Column(params.time, "time")
    if len(set(headers := [column.name for column in columns.values()])) < len(headers):
        raise Invalid(f"the column {quoted(max(headers, key=headers.count))} can't be read for two purposes")
    return columns


def placed(settings: Settings, connection: Connection, experiment: int, batch: Prepared) -> Prepared:
    """Reduce a batch by its units' phases. Those depend on the earlier batches, so the lock must be held."""
    if batch.is_placed:
        return batch
    setup, submission, params = batch.setup, batch.submission, batch.submission.params
    if batch.blobs is None:
        phase = placement.phase_of_new_units(connection, experiment, setup, params)
        done = _of_summaries(settings, setup, submission, phase)
        return replace(done, phase=batch.phase) if params.upload else done
    rows = placement.with_phases(connection, experiment, setup, params, stored_rows.unpacked([batch.blobs]))
    # The parts of an upload need the same phase, whichever units each of them holds.
    phase = batch.phase if params.upload or rows.is_empty() else int(rows[PHASE].to_numpy().max())
    return _of_other_rows(replace(batch, phase=phase, is_placed=True), rows)


def without_repeated_units(batch: Prepared, earlier: pl.DataFrame | None = None) -> Prepared:
    """Skip the units that repeat, within the batch or from `earlier` rows, if `on_repeat` allows it."""
    assert batch.blobs
    rows, columns = stored_rows.unpacked([batch.blobs]), batch.setup.design.columns
    own = rows.clear() if earlier is None else earlier.join(rows, columns.unit, "semi", maintain_order="left")
    frame = without_repeats(rows, own, columns, batch.submission.params.on_repeat == "skip")
    if frame.height == rows.height:
        return batch
    return _of_other_rows(replace(batch, skipped=batch.skipped + rows.height - frame.height), frame)


def _of_other_rows(batch: Prepared, frame: pl.DataFrame) -> Prepared:
    done = _compressed(_hashed(_reduced(replace(batch, rows=frame.height, frame=frame))))
    omitted = replace(done.stats.omitted, repeated=batch.skipped)
    return replace(done, stats=replace(done.stats, omitted=omitted))


def stats_of_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce one batch's rows, as they were read, to its statistics."""
    stats = _of_phases(setup, frame, phase)
    return stats if setup.design.columns.unit else stats.fingerprinted()


def _of_phases(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce the rows by their own phases if they have that column, and otherwise all in this phase."""
    if PHASE not in frame.columns or frame.is_empty():
        return _of_eligible_rows(setup, with_arms(setup, frame, phase), phase)
    by_phase = []
    for own in frame[PHASE].unique().sort():
        places = (frame[PHASE] == own).arg_true()
        try:
            by_phase.append(_of_phases(setup, frame[places].drop(PHASE), own))
        except Invalid as refusal:
            refusal.renumber(dict(enumerate(places + 1, 1)).__getitem__)
            raise
    return reduce(add, by_phase)


def _of_eligible_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce the rows that are not excluded. All are stored, in case an exclusion is lifted."""
    eligible = without_excluded(frame, setup.eligibility, setup.design.columns.unit)
    omitted = Omitted(excluded=frame.height - eligible.height)
    return BatchStats({phase: reduce_rows(setup, eligible, phase)}, omitted=omitted)


def _of_restatement(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    restatement = read_restatement(b"".join(submission.body.blocks(settings.max_summary_bytes)))
    check_params(setup, BatchParams(as_of=restatement.as_of), has_ids=False)
    stats, digest = stats_of_restatement(setup, restatement), submission.digest(settings)
    return Prepared(
        submission, digest, setup, len(setup.phases) - 1, restatement.as_of, stats, len(restatement.rows)
    )


def _of_summaries(settings: Settings, setup: Setup, submission: Submission, phase: int) -> Prepared:
    if setup.design.exclude:
        raise Invalid(f'this design has "exclude", and {NOT_FOR_SUMMARIES}')
    params, body = submission.params, submission.body
    if params.time or params.columns:
        raise Invalid("summaries have fixed columns, so they take neither time= nor columns=")
    content = b"".join(body.blocks(settings.max_summary_bytes))
    summaries = read_summaries(
        content, body.media_type, Limits(settings.max_rows, settings.max_summary_bytes)
    )
    if not summaries:
        raise Invalid("the table has no rows")
    stats = stats_of_summaries(setup, ((phase, summary) for summary in summaries))
    check_limits_are_known(setup, stats)
    stats = _with_mixed_units(stats if setup.design.feeding.restates else stats.fingerprinted(), params)
    digest = submission.digest(settings)
    return Prepared(submission, digest, setup, phase, params.as_of, stats, len(summaries))


def _with_mixed_units(stats: BatchStats, params: BatchParams) -> BatchStats:
    """Add the sender's counts of the units that it saw in two variants."""
    mixed = params.left_out + params.kept_in_first
    return replace(stats, mixed=mixed, left_out=params.left_out) if mixed else stats
