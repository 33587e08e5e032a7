"""From batches to looks: one step as data arrives, or all of them again."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple, Self

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import held_for_reuse, reuse_flag
from alphaledger.analysis.look import REDUCTION_VERSION, LookResult, State, advance
from alphaledger.analysis.serialization import pack_batch_stats
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.rearranging import rearranged
from alphaledger.analysis.view import opening_view, updated
from alphaledger.errors import Conflict
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store.looks import LookRow
from alphaledger.ingest import store as batch_store
from alphaledger.ingest import stored_stats
from alphaledger.ingest.preparation import NOT_FOR_SUMMARIES
from alphaledger.ingest.store import BatchRow, StoredBatch
from alphaledger.ingest.stored_rows import Counted
from alphaledger.schemas.experiment import Experiment, Look
from alphaledger.schemas.population import Omitted

CHUNK, CHUNK_BYTES = 60, 4 * 2**20
# Of a design: no result depends on them.
LABELS = {"description", "hypothesis", "follows", "owner", "team", "tags", "holdout_of"}


def step(
    setup: Setup, state: State, view: Experiment, post: BatchStats, batch: BatchRow, secondaries: bool
) -> tuple[Experiment, tuple[LookResult, LookRow] | None]:
    """Join a batch, or a whole upload, to the totals. One that brings no unit is no look."""
    phases = list(view.phases)
    for at in range(len(setup.phases)) if post.origins else [batch.phase - 1]:
        as_of = max(filter(None, [batch.as_of, phases[at].as_of]), default=None)
        phases[at] = phases[at].model_copy(
            update={"as_of": as_of, "watermark": batch.until or phases[at].watermark}
        )
    view = view.model_copy(update={"phases": phases, "updated_at": batch.created_at})
    # With a date to reach, a post without units still moves the time on.
    replaces = setup.design.feeding.restates or (post.origins and state.memory)
    if (
        post.is_empty
        and post.omitted == Omitted(repeated=post.omitted.repeated)
        and not (replaces or setup.ends or setup.min_duration_ends or post.open)
    ):
        return view, None
    standing = advance(
        setup, state, post, BatchStamp(batch.number, batch.created_at, batch.as_of, batch.until)
    )
    view = updated(setup, view, standing, secondaries)
    view.looks += 1
    look = Look(
        look=view.looks,
        batch=batch.number,
        at=batch.as_of or batch.created_at,
        units=view.units,
        significant=view.significant,
        p_value=view.p_value,
        results=[result for result in view.results if result.role != "secondary"],
    )
    return view, (standing, LookRow(look.look, look.model_dump_json()))


class ReplayedChunk(NamedTuple):
    replay: "Replay"
    looks: list[LookRow]
    tallies: dict[int, bytes]  # By batch, where rows were reduced again.


@dataclass
class Replay:
    """What the batches so far give. It reads no database, so another process can go on with it."""

    setup: Setup
    stored: Setup  # Under which the batches were stored.
    state: State
    view: Experiment
    parts: dict[int, BatchStats] = field(default_factory=dict)  # By the batch that they join the totals with.

    @classmethod
    def start(cls, setup: Setup, record: StoredExperiment) -> Self:
        view = opening_view(setup, record.view.created_at)
        view.health += [flag for flag in record.view.health if flag.check == "voided"]
        return cls(setup, record.setup, State.start(setup.replace(phases=setup.phases[:1])), view)

    def add(self, chunk: list[Counted]) -> ReplayedChunk:
        """Replay the next chunk that `in_chunks` gave. Rows that come with it are reduced again."""
        added, then, last = ReplayedChunk(self, [], {}), self.setup, None
        for counted, following in zip_longest(chunk, chunk[1:]):
            batch, post = counted.tallied.batch, stored_stats.as_stored(self.stored, counted.tallied)
            if batch.kind == "summaries" and self.setup.design.exclude:
                raise Conflict(
                    f"batch {batch.number} holds no rows, and {NOT_FOR_SUMMARIES}", field="exclude"
                )
            if counted.rows is not None:
                post = stored_stats.reduced_again(self.setup, post, counted.rows, counted.tallied)
                # The parts of an open upload are later added up as they are, so they need the design's order.
                kept = post if batch.joined else rearranged(post, self.setup.keys)
                added.tallies[batch.number] = pack_batch_stats(kept)
            if batch.joined is None:
                continue
            post = rearranged(post, self.setup.keys)
            self.parts[batch.joined] = self.parts[batch.joined] + post if batch.joined in self.parts else post
            if _has_more(batch, following.tallied.batch if following else None):
                continue
            if batch.phases != len(then.phases):
                then = self.setup.replace(phases=self.setup.phases[: batch.phases])
            post = self.parts.pop(batch.joined)
            self.view, looked = step(then, self.state, self.view, post, batch, secondaries=False)
            if looked:
                self.state, last = looked[0].state, (then, looked[0])
                added.looks.append(looked[1])
        if last:
            self.view = updated(last[0], self.view, last[1])
        return added


def _has_more(batch: BatchRow, following: BatchRow | None) -> bool:
    """Whether its look waits for another batch. A group's last may have been voided, but not an upload's."""
    if batch.upload:
        return batch.number != batch.joined
    return following is not None and following.joined == batch.joined


def tallies_are_outdated(setup: Setup, before: Setup, analysis_version: int) -> bool:
    """Whether the rows were reduced before a limit was pinned or a metric added, or by other rules."""
    if stored_stats.rows_may_add(setup, before) or stored_stats.excludes_others(setup, before):
        return True
    limits = {metric.name: metric.limits for metric in before.design.metrics}
    if any(limits.get(metric.name, metric.limits) != metric.limits for metric in setup.design.metrics):
        return True
    return analysis_version < REDUCTION_VERSION


def in_chunks(stored: Iterable[StoredBatch], most_rows: float = math.inf) -> Iterator[list[StoredBatch]]:
    """Give the batches a few at a time, without separating those that share a look."""
    chunk, size, rows = list[StoredBatch](), 0, 0
    for each in stored:
        full = len(chunk) >= CHUNK or size > CHUNK_BYTES or rows > most_rows
        if full and (each.batch.upload or each.batch.joined != chunk[-1].batch.joined):
            yield chunk
            chunk, size, rows = [], 0, 0
        chunk.append(each)
        size, rows = size + len(each.tally), rows + each.batch.rows
    if chunk:
        yield chunk


def without_rows(chunk: list[StoredBatch]) -> list[Counted]:
    return [Counted(each, None) for each in chunk]


def whole(connection: Connection, record: StoredExperiment, setup: Setup) -> Replay:
    """Replay all of the experiment's batches, in this thread."""
    replay = Replay.start(setup, record)
    for chunk in in_chunks(batch_store.tallies(connection, record.number, 0, record.row.batches)):
        replay.add(without_rows(chunk))
    replay.view = held_for_reuse(replay.view, reuse_flag(record.view))
    return replay
