"""Parse, check, reduce and compress submitted batches. Nothing here needs the database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import TypeVar

import polars as pl

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.errors import Invalid
from alphaledger.ingest import stored_rows
from alphaledger.ingest.admission import check_as_of_is_wanted, check_limits_are_known, check_params
from alphaledger.ingest.store import Blobs, Kind
from alphaledger.people.access import Caller
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.population import Omitted
from alphaledger.settings import Settings
from alphaledger.tables.body import Body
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
        return self.body.digest(context, settings.max_decompressed_bytes)


@dataclass(frozen=True)
class Prepared:
    """A batch that is ready to be stored. Its rows are compressed, since it may have to wait its turn."""

    submission: Submission
    digest: str
    setup: Setup
    """The setup under which it was read."""
    phase: int
    """The index of its phase."""
    as_of: datetime | None
    stats: BatchStats
    rows: int
    blobs: Blobs | None = None
    hashes: Hashes | None = None
    """The hashes of its units' ids, if it has ids."""
    skipped: int = 0
    frame: pl.DataFrame | None = None
    """Its rows, from when they are read until they are compressed."""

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
        return bool(replaces_totals or params.upload or params.until)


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
    check_params(setup, params, has_ids=submission.kind == "observations" and unit is not None)
    check_as_of_is_wanted(setup, params)
    if submission.kind == "summaries":
        return _of_summaries(settings, setup, submission)
    phase = _phase_index(setup, params)
    columns = declared_columns(setup.design, setup.eligibility.columns)
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    frame = read_table(body.data, body.media_type, columns, gzipped=body.gzipped, limits=limits)
    digest = submission.digest(settings)
    return Prepared(submission, digest, setup, phase, params.as_of, BatchStats({}), frame.height, frame=frame)


def _reduced(batch: Prepared) -> Prepared:
    if batch.frame is None:
        return batch
    design, frame = batch.setup.design, with_arms(batch.setup, batch.frame, batch.phase)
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


def without_repeated_units(batch: Prepared, earlier: pl.DataFrame | None = None) -> Prepared:
    """Skip the units that repeat, within the batch or from `earlier` rows, if `on_repeat` allows it."""
    assert batch.blobs
    rows, columns = stored_rows.unpacked([batch.blobs]), batch.setup.design.columns
    own = rows.clear() if earlier is None else earlier.join(rows, columns.unit, "semi", maintain_order="left")
    frame = without_repeats(rows, own, columns, batch.submission.params.on_repeat == "skip")
    if frame.height == rows.height:
        return batch
    skipped = batch.skipped + rows.height - frame.height
    rest = _compressed(_hashed(_reduced(replace(batch, rows=frame.height, frame=frame))))
    stats = replace(rest.stats, omitted=replace(rest.stats.omitted, repeated=skipped))
    return replace(rest, stats=stats, skipped=skipped)


def stats_of_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce one batch's rows, as they were read, to its statistics."""
    stats = _of_eligible_rows(setup, with_arms(setup, frame, phase), phase)
    return stats if setup.design.columns.unit else stats.fingerprinted()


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


def _of_summaries(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    if setup.design.exclude:
        raise Invalid(f'this design has "exclude", and {NOT_FOR_SUMMARIES}')
    params, body = submission.params, submission.body
    phase, content = _phase_index(setup, params), b"".join(body.blocks(settings.max_summary_bytes))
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


def _phase_index(setup: Setup, params: BatchParams) -> int:
    count = len(setup.phases)
    if params.phase is None and count > 1:
        raise Invalid(f"there are {count} phases: say with `?phase=` in which these units were assigned")
    if (params.phase or 1) > count:
        raise Invalid(f"there is no phase {params.phase}; the last is {count}")
    return (params.phase or 1) - 1
