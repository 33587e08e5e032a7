"""Store a refresh as a batch and a look, in place of the last one unless that is worth keeping.

So an experiment's history grows with the logarithm of its age, however often it is refreshed. Leaving a look
out costs no validity: restated totals are judged afresh each time, by bounds that hold at all times at once.
The last look of a plan is always kept. A look at part of a load never is, so several files leave the same
history as one.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from alphaledger.analysis.look import State
from alphaledger.analysis.serialization import pack_batch_stats
from alphaledger.context import now
from alphaledger.events.refresh import store
from alphaledger.experiments import reuse
from alphaledger.experiments.write import replay
from alphaledger.experiments.write.change import Change, Write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store as batch_store
from alphaledger.ingest.store import BatchRow, StoredBatch
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.restatement import Restatement
from alphaledger.tables.reduce.restatements import read_restatement, stats_of_restatement

LEAST_SPACING = timedelta(minutes=5)
SPACING_SHARE = 0.02
"""Of the experiment's age."""


class _Before(NamedTuple):
    """The state and view from before a look that is to be replaced."""

    state: State
    view: Experiment


@dataclass(frozen=True)
class LookHistory:
    """What the refresher remembers of an experiment's looks. Without it, the last look is simply kept."""

    before: _Before | None = None
    kept_at: datetime | None = None
    outcomes: frozenset[object] = field(default_factory=frozenset)
    stored_view: str = ""
    """The view that the last look stored. If it has changed since, a later change depends on that look."""

    def decide(self, snapshot: Snapshot, restatement: Restatement, loading: bool) -> "Refreshed":
        connection, record = snapshot.connection, snapshot.record
        # Replicas' clocks differ. At the same time as a plan's last look, this would be taken to correct it.
        latest = (phase.as_of + timedelta(microseconds=1) for phase in record.view.phases if phase.as_of)
        restatement.as_of = time = max([restatement.as_of, *latest])
        # The look before a load is kept, since its harm and flags stand until the load is complete.
        begins_load = loading and not record.state.totals.loading
        if self.before and self.stored_view == record.row.view and not begins_load:
            state, view, number = self.before.state, self.before.view, record.row.batches
        else:
            state, view, number = record.state, record.view, record.row.batches + 1
        sent = restatement.model_dump_json(exclude_unset=True).encode()
        stats = replace(stats_of_restatement(record.setup, read_restatement(sent)), loading=loading)
        packed = pack_batch_stats(stats)
        batch = _batch(number, sha256(sent).hexdigest(), len(record.setup.phases), restatement)
        new, looked = replay.step(record.setup, state, view, stats, batch, secondaries=True)
        assert looked
        writes: list[Write] = [partial(batch_store.add, added=[StoredBatch(batch, packed)])]
        if number == record.row.batches:
            writes.insert(0, partial(store.drop_batch, batch=number))
        new = reuse.screened(connection, record, record.setup, looked[0].state, new)
        outcome, spacing = _outcome(new), max(LEAST_SPACING, SPACING_SHARE * (time - new.created_at))
        is_last = _ended(new) > _ended(view) or (_ended(new) and outcome != _outcome(view))
        is_due = self.kept_at is None or outcome not in self.outcomes or time - self.kept_at >= spacing
        if (is_last or is_due) and not loading:
            history = LookHistory(None, time, self.outcomes | {outcome})
        else:
            history = LookHistory(_Before(state, view), self.kept_at, self.outcomes)
        return Refreshed(
            new,
            state=looked[0].state,
            columns={"batches": number},
            looks=[looked[1]],
            looks_kept=view.looks,
            writes=writes,
            history=history,
        )


@dataclass(frozen=True, kw_only=True)
class Refreshed(Change):
    history: LookHistory
    """What to remember once the change is committed."""


def _ended(view: Experiment) -> int:
    return sum(result.final for result in view.results)


def _outcome(view: Experiment) -> object:
    """Return the verdicts. The first look with each is kept, so the history shows what the gate has said."""
    deciding = [result for result in view.results if result.role != "secondary"]
    return (
        tuple(gate.verdict for gate in view.gates.values()),
        tuple(result.verdict for result in deciding),
    )


def _batch(number: int, digest: str, phases: int, restatement: Restatement) -> BatchRow:
    return BatchRow(
        number=number,
        kind="restatement",
        key=None,
        digest=digest,
        upload=None,
        joined=number,
        phase=phases,
        phases=phases,
        as_of=restatement.as_of,
        until=None,
        rows=len(restatement.rows),
        skipped=0,
        voided=None,
        created_at=now(),
    )
