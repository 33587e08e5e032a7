"""Submitted data, parsed, checked and compressed before any lock is taken."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np
import polars as pl

from alphaledger.analysis.post import TELLING_UNITS, Post
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.schemas.data import Delivery
from alphaledger.schemas.population import Omitted
from alphaledger.service import kept_rows
from alphaledger.service.admission import check_as_of_is_wanted, check_delivery, check_limits_are_known
from alphaledger.settings import Settings
from alphaledger.store.batches import Blobs, Kind
from alphaledger.tables.body import Body
from alphaledger.tables.exclusion import without_excluded
from alphaledger.tables.read import Limits
from alphaledger.tables.repeats import without_repeats
from alphaledger.tables.restatements import post_of_restatement, read_restatement
from alphaledger.tables.rows import declared_columns, tally_rows, to_blob, with_arms
from alphaledger.tables.seen import Hashes, hash_units
from alphaledger.tables.summaries import post_of_summaries, read_summaries
from alphaledger.tables.together import read_together

NOT_FOR_SUMMARIES = (
    "summaries can't be filtered. Send rows, or leave those units out of the summaries instead"
)


class CannotShare(Exception):
    """These batches can't share a look, though each may be in order."""


@dataclass(frozen=True)
class Submission:
    kind: Kind
    body: Body
    delivery: Delivery
    key: str | None = None

    def digest(self, settings: Settings) -> str:
        to = self.delivery
        context = f"{self.kind} {to.phase or 1} {to.as_of} {to.until}"
        return self.body.digest(context, settings.max_decompressed_bytes)

    def goes_with(self, other: "Submission") -> bool:
        """Whether the two can be added up, as far as the requests say."""
        mine, theirs = self.delivery, other.delivery
        return (
            self.kind == other.kind != "restatement"
            and (mine.phase, mine.as_of) == (theirs.phase, theirs.as_of)
            and not any(to.upload or to.until or to.left_out or to.kept_in_first for to in (mine, theirs))
        )


@dataclass(frozen=True)
class Prepared:
    """One batch, or several that are to share a look. It is compact, since it may have to wait for a lock."""

    phase: int  # Its index.
    post: Post  # Of them all.
    sizes: list[int]  # Each one's rows.
    as_of: datetime | None
    own_posts: list[Post] = field(default_factory=list)  # Each one's, where no rows could give them later.
    hashes: Hashes | None = None
    units: bytes | None = None
    data: bytes | None = None
    skipped: int = 0

    @property
    def memory(self) -> int:
        return (
            len(self.units or b"")
            + len(self.data or b"")
            + (0 if self.hashes is None else self.hashes.nbytes)
        )


def prepare(settings: Settings, setup: Setup, submissions: Sequence[Submission]) -> Prepared:
    """Several must go with one another."""
    first, limits = submissions[0], Limits(settings.max_rows, settings.max_decompressed_bytes)
    if first.kind == "restatement":
        return _of_restatement(settings, setup, first.body)
    if len(submissions) > 1 and setup.design.feeding.restates:
        raise CannotShare
    to, bodies = first.delivery, [each.body for each in submissions]
    check_delivery(setup, to, has_ids=first.kind == "observations" and setup.design.columns.unit is not None)
    check_as_of_is_wanted(setup, to)
    if first.kind == "summaries":
        return _of_summaries(settings, setup, bodies, to)
    _phase(setup, to)
    frame, sizes = read_together(bodies, declared_columns(setup.design, setup.eligibility.columns), limits)
    prepared = _of_rows(setup, frame, sizes, to)
    if prepared.hashes is not None and np.any(prepared.hashes[1:] == prepared.hashes[:-1]):
        return without(setup, prepared, frame.clear(), to)
    return prepared


def without(setup: Setup, prepared: Prepared, earlier: pl.DataFrame, to: Delivery) -> Prepared:
    """Less the units that repeat, within it or from the `earlier` rows, if the request allows it."""
    assert prepared.data
    if len(prepared.sizes) > 1:
        raise CannotShare
    rows = kept_rows.unpacked([Blobs(0, prepared.units, prepared.data)]).drop(kept_rows.BATCH)
    frame = without_repeats(rows, earlier, setup.design.columns, to.on_repeat == "skip")
    skipped = prepared.skipped + rows.height - frame.height
    rest = _of_rows(setup, frame, [frame.height], to)
    post = replace(rest.post, omitted=replace(rest.post.omitted, repeated=skipped))
    return replace(rest, post=post, skipped=skipped)


def post_of_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> Post:
    """Of one batch's rows as they were read."""
    post = _of_eligible_rows(setup, with_arms(setup, frame, phase), phase)
    return post if setup.design.columns.unit else post.fingerprinted()


def _of_eligible_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> Post:
    """Excluded rows are stored like the others, so that they count again if the exclusion is lifted."""
    eligible = without_excluded(frame, setup.eligibility, setup.design.columns.unit)
    omitted = Omitted(excluded=frame.height - eligible.height)
    return Post({phase: tally_rows(setup, eligible, phase)}, omitted=omitted)


def _of_restatement(settings: Settings, setup: Setup, body: Body) -> Prepared:
    restatement = read_restatement(b"".join(body.blocks(settings.max_summary_bytes)))
    check_delivery(setup, Delivery(as_of=restatement.as_of), has_ids=False)
    post = post_of_restatement(setup, restatement)
    return Prepared(len(setup.phases) - 1, post, [len(restatement.rows)], restatement.as_of)


def _of_summaries(settings: Settings, setup: Setup, bodies: list[Body], to: Delivery) -> Prepared:
    if setup.design.exclude:
        raise Invalid(f'this design has "exclude", and {NOT_FOR_SUMMARIES}')
    phase, posts, sizes = _phase(setup, to), [], []
    for body in bodies:
        content = b"".join(body.blocks(settings.max_summary_bytes))
        summaries = read_summaries(
            content, body.media_type, Limits(settings.max_rows, settings.max_summary_bytes)
        )
        if not summaries:
            raise Invalid("the table has no rows")
        post = post_of_summaries(setup, ((phase, summary) for summary in summaries))
        check_limits_are_known(setup, post)
        if post.open and len(bodies) > 1:  # Open units replace those before them.
            raise CannotShare
        posts.append(_delivered(post if setup.design.feeding.restates else post.fingerprinted(), to))
        sizes.append(len(summaries))
    return Prepared(phase, reduce(add, posts), sizes, to.as_of, posts)


def _of_rows(setup: Setup, frame: pl.DataFrame, sizes: list[int], to: Delivery) -> Prepared:
    phase, unit = _phase(setup, to), setup.design.columns.unit
    others = with_arms(setup, frame, phase)
    post = _of_eligible_rows(setup, others, phase)
    units = others.drop_in_place(unit) if unit else None
    if units is None and not setup.design.feeding.restates:
        post = post.fingerprinted() if len(sizes) == 1 else _with_own_fingerprints(setup, post, frame, sizes)
    data = to_blob(kept_rows.marked(others, sizes))
    prepared = Prepared(phase, _delivered(post, to), sizes, to.as_of, data=data)
    if units is None:
        return prepared
    return replace(prepared, hashes=hash_units(units), units=to_blob(units.to_frame()))


def _with_own_fingerprints(setup: Setup, post: Post, frame: pl.DataFrame, sizes: list[int]) -> Post:
    """So that a batch which repeats an earlier one is noticed in a group too."""
    (phase,), ends = post.closed, zip(accumulate(sizes), sizes, strict=True)
    posts = (
        post_of_rows(setup, frame[end - size : end], phase) for end, size in ends if size >= TELLING_UNITS
    )
    return replace(post, fingerprints=[mark for own in posts for mark in own.fingerprints])


def _delivered(post: Post, to: Delivery) -> Post:
    """With what the request says beside its body."""
    mixed = to.left_out + to.kept_in_first
    return replace(post, mixed=mixed, left_out=to.left_out) if mixed else post


def _phase(setup: Setup, delivery: Delivery) -> int:
    count = len(setup.phases)
    if delivery.phase is None and count > 1:
        raise Invalid(f"there are {count} phases: say with ?phase= in which these units were assigned")
    if (delivery.phase or 1) > count:
        raise Invalid(f"there is no phase {delivery.phase}; the last is {count}")
    return (delivery.phase or 1) - 1
