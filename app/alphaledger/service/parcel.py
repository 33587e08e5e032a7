"""A request's data, parsed, checked and compressed before any lock is taken."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl

from alphaledger.analysis.post import Post
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.schemas.data import Delivery
from alphaledger.service.admission import check_as_of_is_wanted, check_delivery
from alphaledger.settings import Settings
from alphaledger.tables.body import Body
from alphaledger.tables.read import Limits, read_table
from alphaledger.tables.repeats import without_repeats
from alphaledger.tables.restatements import post_of_restatement, read_restatement
from alphaledger.tables.rows import declared_columns, tally_rows, to_blob, with_arms
from alphaledger.tables.seen import Hashes, hash_units
from alphaledger.tables.summaries import post_of_summaries, read_summaries

Kind = Literal["observations", "summaries", "restatement"]


@dataclass(frozen=True)
class Parcel:
    phase: int  # Its index.
    post: Post
    rows: int
    frame: pl.DataFrame | None = None
    hashes: Hashes | None = None
    units: bytes | None = None
    data: bytes | None = None
    skipped: int = 0
    as_of: datetime | None = None

    def without(self, setup: Setup, earlier: list[pl.DataFrame], delivery: Delivery) -> "Parcel":
        """Less the units that repeat, within it or from the `earlier` rows, if the request allows it."""
        assert self.frame is not None
        stored = pl.concat([self.frame.clear(), *earlier])
        frame = without_repeats(self.frame, stored, setup.design.columns, delivery.on_repeat == "skip")
        parcel = _of_rows(setup, frame, self.phase, self.skipped + self.frame.height - frame.height)
        return _delivered(setup, parcel, delivery)


def prepare(settings: Settings, setup: Setup, kind: Kind, body: Body, delivery: Delivery) -> Parcel:
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    if kind == "restatement":
        restatement = read_restatement(b"".join(body.blocks(settings.max_summary_bytes)))
        check_delivery(setup, Delivery(as_of=restatement.as_of), has_ids=False)
        post = post_of_restatement(setup, restatement)
        return Parcel(len(setup.phases) - 1, post, len(restatement.rows), as_of=restatement.as_of)
    check_delivery(setup, delivery, has_ids=kind == "observations" and setup.design.columns.unit is not None)
    check_as_of_is_wanted(setup, delivery)
    phase = _phase(setup, delivery)
    if kind == "summaries":
        content = b"".join(body.blocks(settings.max_summary_bytes))
        summaries = read_summaries(content, body.media_type, Limits(limits.rows, settings.max_summary_bytes))
        if not summaries:
            raise Invalid("the table has no rows")
        post = post_of_summaries(setup, ((phase, summary) for summary in summaries))
        return _delivered(setup, Parcel(phase, post, len(summaries)), delivery)
    frame = read_table(
        body.data, body.media_type, declared_columns(setup.design), gzipped=body.gzipped, limits=limits
    )
    parcel = _of_rows(setup, frame, phase)
    if parcel.hashes is not None and np.any(parcel.hashes[1:] == parcel.hashes[:-1]):
        return parcel.without(setup, [], delivery)
    return _delivered(setup, parcel, delivery)


def _delivered(setup: Setup, parcel: Parcel, delivery: Delivery) -> Parcel:
    """With what the request says beside its body."""
    post = parcel.post
    if parcel.hashes is None and not setup.design.feeding.restates:
        post = post.fingerprinted()
    if delivery.left_out:
        post = replace(post, mixed=delivery.left_out, left_out=delivery.left_out)
    return replace(parcel, post=post, as_of=delivery.as_of)


def _of_rows(setup: Setup, frame: pl.DataFrame, phase: int, skipped: int = 0) -> Parcel:
    others = with_arms(setup, frame, phase)
    post, unit = Post.of(tally_rows(setup, others, phase), phase), setup.design.columns.unit
    if unit is None:
        return Parcel(phase, post, frame.height, data=to_blob(others))
    units = others.drop_in_place(unit)
    return Parcel(
        phase,
        post,
        frame.height,
        frame,
        hash_units(units),
        to_blob(units.to_frame()),
        to_blob(others),
        skipped,
    )


def _phase(setup: Setup, delivery: Delivery) -> int:
    count = len(setup.phases)
    if delivery.phase is None and count > 1:
        raise Invalid(f"there are {count} phases: say with ?phase= in which these units were assigned")
    if (delivery.phase or 1) > count:
        raise Invalid(f"there is no phase {delivery.phase}; the last is {count}")
    return (delivery.phase or 1) - 1
