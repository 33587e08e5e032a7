"""Parse, check, reduce and compress one submitted batch. Nothing here needs the database."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import polars as pl

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.errors import Invalid
from alphaledger.ingest import stored_rows
from alphaledger.ingest.admission import check_as_of_is_wanted, check_limits_are_known, check_params
from alphaledger.ingest.store import Blobs, Kind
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

NOT_FOR_SUMMARIES = (
    "summaries can't be filtered. Send rows, or leave those units out of the summaries instead"
)


@dataclass(frozen=True)
class Submission:
    kind: Kind
    body: Body
    delivery: BatchParams
    key: str | None = None

    def digest(self, settings: Settings) -> str:
        to = self.delivery
        context = f"{self.kind} {to.phase or 1} {to.as_of} {to.until}"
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
    post: BatchStats
    rows: int
    kept: Blobs | None = None
    hashes: Hashes | None = None
    """The hashes of its units' ids, if it has ids."""
    skipped: int = 0

    @property
    def memory(self) -> int:
        kept = len(self.kept.units or b"") + len(self.kept.data) if self.kept else 0
        return kept + (0 if self.hashes is None else self.hashes.nbytes)

    def adds_up_with(self, other: "Prepared") -> bool:
        """Say whether the two can share a look."""
        alike = (self.submission.kind, self.phase, self.as_of) == (
            other.submission.kind,
            other.phase,
            other.as_of,
        )
        return alike and not (self._needs_its_own_look or other._needs_its_own_look)

    @property
    def _needs_its_own_look(self) -> bool:
        to = self.submission.delivery
        replaces_totals = self.setup.design.feeding.restates or self.post.origins or self.post.open
        return bool(replaces_totals or to.upload or to.until)


def prepare(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    if submission.kind == "restatement":
        return _of_restatement(settings, setup, submission)
    to, body, unit = submission.delivery, submission.body, setup.design.columns.unit
    check_params(setup, to, has_ids=submission.kind == "observations" and unit is not None)
    check_as_of_is_wanted(setup, to)
    if submission.kind == "summaries":
        return _of_summaries(settings, setup, submission)
    phase = _phase(setup, to)
    columns = declared_columns(setup.design, setup.eligibility.columns)
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    frame = read_table(body.data, body.media_type, columns, gzipped=body.gzipped, limits=limits)
    prepared = _of_rows(submission, submission.digest(settings), setup, phase, frame)
    if prepared.hashes is not None and np.any(prepared.hashes[1:] == prepared.hashes[:-1]):
        return without(prepared, frame.clear())
    return prepared


def without(batch: Prepared, earlier: pl.DataFrame) -> Prepared:
    """Skip the units that repeat, within the batch or from `earlier` rows, or refuse them if it may not."""
    assert batch.kept
    rows, columns = stored_rows.unpacked([batch.kept]), batch.setup.design.columns
    own = earlier.join(rows, columns.unit, "semi", maintain_order="left")
    frame = without_repeats(rows, own, columns, batch.submission.delivery.on_repeat == "skip")
    if frame.height == rows.height:
        return batch
    skipped = batch.skipped + rows.height - frame.height
    rest = _of_rows(batch.submission, batch.digest, batch.setup, batch.phase, frame)
    post = replace(rest.post, omitted=replace(rest.post.omitted, repeated=skipped))
    return replace(rest, post=post, skipped=skipped)


def stats_of_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce one batch's rows, as they were read, to its statistics."""
    post = _of_eligible_rows(setup, with_arms(setup, frame, phase), phase)
    return post if setup.design.columns.unit else post.fingerprinted()


def _of_eligible_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> BatchStats:
    """Excluded rows are stored like the others, so that they count again if the exclusion is lifted."""
    eligible = without_excluded(frame, setup.eligibility, setup.design.columns.unit)
    omitted = Omitted(excluded=frame.height - eligible.height)
    return BatchStats({phase: reduce_rows(setup, eligible, phase)}, omitted=omitted)


def _of_restatement(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    restatement = read_restatement(b"".join(submission.body.blocks(settings.max_summary_bytes)))
    check_params(setup, BatchParams(as_of=restatement.as_of), has_ids=False)
    post, digest = stats_of_restatement(setup, restatement), submission.digest(settings)
    return Prepared(
        submission, digest, setup, len(setup.phases) - 1, restatement.as_of, post, len(restatement.rows)
    )


def _of_summaries(settings: Settings, setup: Setup, submission: Submission) -> Prepared:
    if setup.design.exclude:
        raise Invalid(f'this design has "exclude", and {NOT_FOR_SUMMARIES}')
    to, body = submission.delivery, submission.body
    phase, content = _phase(setup, to), b"".join(body.blocks(settings.max_summary_bytes))
    summaries = read_summaries(
        content, body.media_type, Limits(settings.max_rows, settings.max_summary_bytes)
    )
    if not summaries:
        raise Invalid("the table has no rows")
    post = stats_of_summaries(setup, ((phase, summary) for summary in summaries))
    check_limits_are_known(setup, post)
    post = _delivered(post if setup.design.feeding.restates else post.fingerprinted(), to)
    return Prepared(submission, submission.digest(settings), setup, phase, to.as_of, post, len(summaries))


def _of_rows(submission: Submission, digest: str, setup: Setup, phase: int, frame: pl.DataFrame) -> Prepared:
    to, unit = submission.delivery, setup.design.columns.unit
    others = with_arms(setup, frame, phase)
    post = _of_eligible_rows(setup, others, phase)
    ids, hashes = None, None
    if unit:
        units = others.drop_in_place(unit)
        ids, hashes = to_blob(units.to_frame()), hash_units(units)
    elif not setup.design.feeding.restates:
        post = post.fingerprinted()
    kept = Blobs(0, ids, to_blob(others))
    return Prepared(
        submission, digest, setup, phase, to.as_of, _delivered(post, to), frame.height, kept, hashes
    )


def _delivered(post: BatchStats, to: BatchParams) -> BatchStats:
    """Add what the request's query says about units that were seen in two variants."""
    mixed = to.left_out + to.kept_in_first
    return replace(post, mixed=mixed, left_out=to.left_out) if mixed else post


def _phase(setup: Setup, delivery: BatchParams) -> int:
    count = len(setup.phases)
    if delivery.phase is None and count > 1:
        raise Invalid(f"there are {count} phases: say with `?phase=` in which these units were assigned")
    if (delivery.phase or 1) > count:
        raise Invalid(f"there is no phase {delivery.phase}; the last is {count}")
    return (delivery.phase or 1) - 1
