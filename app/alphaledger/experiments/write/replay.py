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
from alphaledger.ingest.stored_rows import BatchWithRows
from alphaledger.schemas.experiment import Experiment, Look
from alphaledger.schemas.population import Omitted

CHUNK, CHUNK_BYTES = 60, 4 * 2**20
# No result depends on these fields of a design.
LABELS = {"description", "hypothesis", "follows", "owner", "team", "tags", "holdout_of"}


def step(
    setup: Setup, state: State, view: Experiment, stats: BatchStats, batch: BatchRow, secondaries: bool
) -> tuple[Experiment, tuple[LookResult, LookRow] | None]:
    """Add a batch, or a whole upload, to the totals and take a look, unless it brings nothing new."""
    phases = list(view.phases)
    for at in range(len(setup.phases)) if stats.origins else {batch.phase - 1, *stats.closed}:
        as_of = max(filter(None, [batch.as_of, phases[at].as_of]), default=None)
        phases[at] = phases[at].model_copy(
            update={"as_of": as_of, "watermark": batch.until or phases[at].watermark}
        )
    view = view.model_copy(update={"phases": phases, "updated_at": batch.created_at})
    # If the plan has a date to reach, even a batch without units is a look, since it moves the time on.
    replaces = setup.design.feeding.restates or (stats.origins and state.memory)
    if (
        stats.is_empty
        and stats.omitted == Omitted(repeated=stats.omitted.repeated)
        and not (replaces or setup.ends or setup.min_duration_ends or stats.open)
    ):
        return view, None
    result = advance(
        setup, state, stats, BatchStamp(batch.number, batch.created_at, batch.as_of, batch.until)
    )
    view = updated(setup, view, result, secondaries)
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
    return view, (result, LookRow(look.look, look.model_dump_json()))


class ReplayedChunk(NamedTuple):
    replay: "Replay"
    looks: list[LookRow]
    batch_stats: dict[int, bytes]  # As in `Change`.


@dataclass
class Replay:
    """The results of the batches so far. It reads no database, so a worker process can continue it."""

    setup: Setup
    stored: Setup  # The setup under which the batches were stored.
    state: State
    view: Experiment
    parts: dict[int, BatchStats] = field(default_factory=dict)
    """The sums of the batches that wait for their look, by the number of that look's last batch."""

    @classmethod
    def start(cls, setup: Setup, record: StoredExperiment) -> Self:
        view = opening_view(setup, record.view.created_at)
        view.health += [flag for flag in record.view.health if flag.check == "voided"]
        return cls(setup, record.setup, State.start(setup.replace(phases=setup.phases[:1])), view)

    def add(self, chunk: list[BatchWithRows]) -> ReplayedChunk:
        """Replay the next chunk that `in_chunks` gave. Rows that come with it are reduced again."""
        added, setup_then, last = ReplayedChunk(self, [], {}), self.setup, None
        for counted, following in zip_longest(chunk, chunk[1:]):
            batch, stats = counted.tallied.batch, stored_stats.as_stored(self.stored, counted.tallied)
            if batch.kind == "summaries" and self.setup.design.exclude:
                raise Conflict(
                    f"batch {batch.number} holds no rows, and {NOT_FOR_SUMMARIES}", field="exclude"
                )
            if counted.rows is not None:
                stats = stored_stats.reduced_again(self.setup, stats, counted.rows, counted.tallied)
                # The parts of an open upload are later added up as they are, so they need the design's order.
                kept = stats if batch.joined else rearranged(stats, self.setup.keys)
                added.batch_stats[batch.number] = pack_batch_stats(kept)
            if batch.joined is None:
                continue
            stats = rearranged(stats, self.setup.keys)
            self.parts[batch.joined] = (
                self.parts[batch.joined] + stats if batch.joined in self.parts else stats
            )
            if _has_more(batch, following.tallied.batch if following else None):
                continue
            if batch.phases != len(setup_then.phases):
                setup_then = self.setup.replace(phases=self.setup.phases[: batch.phases])
            stats = self.parts.pop(batch.joined)
            self.view, looked = step(setup_then, self.state, self.view, stats, batch, secondaries=False)
            if looked:
                self.state, last = looked[0].state, (setup_then, looked[0])
                added.looks.append(looked[1])
        if last:
            self.view = updated(last[0], self.view, last[1])
        return added


def _has_more(batch: BatchRow, following: BatchRow | None) -> bool:
    """Say whether this batch's look waits for a later batch.

    The last batch of a group may have been voided alone, whereas an upload is only ever voided whole.
    """
    if batch.upload:
        return batch.number != batch.joined
    return following is not None and following.joined == batch.joined


def needs_new_reduction(setup: Setup, before: Setup, analysis_version: int) -> bool:
    """Say whether the stored rows must be reduced again, as after a new cap, metric or exclusion."""
    if stored_stats.rows_may_add(setup, before) or stored_stats.excludes_others(setup, before):
        return True
    limits = {metric.name: metric.limits for metric in before.design.metrics}
    if any(limits.get(metric.name, metric.limits) != metric.limits for metric in setup.design.metrics):
        return True
    return analysis_version < REDUCTION_VERSION


def in_chunks(stored: Iterable[StoredBatch], max_rows: float = math.inf) -> Iterator[list[StoredBatch]]:
    """Give the batches a few at a time, without separating those that share a look."""
    chunk, size, rows = list[StoredBatch](), 0, 0
    for each in stored:
        full = len(chunk) >= CHUNK or size > CHUNK_BYTES or rows > max_rows
        if full and (each.batch.upload or each.batch.joined != chunk[-1].batch.joined):
            yield chunk
            chunk, size, rows = [], 0, 0
        chunk.append(each)
        size, rows = size + len(each.tally), rows + each.batch.rows
    if chunk:
        yield chunk


def without_rows(chunk: list[StoredBatch]) -> list[BatchWithRows]:
    return [BatchWithRows(each, None) for each in chunk]


def whole(connection: Connection, record: StoredExperiment, setup: Setup) -> Replay:
    """Replay all of the experiment's batches, in this thread."""
    replay = Replay.start(setup, record)
    for chunk in in_chunks(batch_store.live_batches(connection, record.number, 0, record.row.batches)):
        replay.add(without_rows(chunk))
    replay.view = held_for_reuse(replay.view, reuse_flag(record.view))
    return replay
