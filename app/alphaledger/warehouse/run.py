"""One run: read the experiment, restate all its units, and send them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from ibis import BaseBackend
from pydantic import BaseModel, Field

from alphaledger.client import Client, Experiment
from alphaledger.client.documents import validated
from alphaledger.client.text import printable
from alphaledger.errors import Conflict, Invalid, Refusal
from alphaledger.schemas.data import BatchParams
from alphaledger.warehouse.engine import Engine, connect
from alphaledger.warehouse.extracts import Extracts
from alphaledger.warehouse.join.restatement import Restated, restate
from alphaledger.warehouse.join.savings import history_advice
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join
from alphaledger.warehouse.preview import preview
from alphaledger.warehouse.source import Source

Origin = Source | Mapping[str, Any] | str | Path
"""A source, its fields, or the path of its YAML file."""
_TICK = timedelta(microseconds=1)


class Report(BaseModel):
    """What a run sent, and what it left out."""

    batches: list[int] = Field(description="The restatement's; empty if there were no units to send")
    sent: int = Field(description="All units so far, whether their windows are open or closed")
    waiting: int = Field(description="Those of them whose window is still open for some metric")
    mixed: int = Field(description="Units seen in two variants")
    left_out: int = Field(description="Those of them whose first variant is unknown; the rest count in it")
    nameless: int = Field(description="Assignment rows without a unit")
    outside: int = Field(description="Units first exposed before a stated `starts`, or after the `duration`")
    excluded: int = Field(description="Units that the design or the company excludes")
    eventless: list[str] = Field(description="Columns for which no unit has an event")
    doubts: dict[str, datetime] = Field(
        description="By column, the start of a silence that may be a weekend, and keeps windows open"
    )
    experiment: Experiment

    def __repr__(self) -> str:
        counts = {
            "With a window still open": self.waiting,
            "Seen in two variants, and counted in the first": self.mixed - self.left_out,
            "Seen in two variants in an unknown order, and left out": self.left_out,
            "Assignment rows without a unit": self.nameless,
            "First exposed outside the plan's dates, and not sent": self.outside,
            "Excluded, and not sent": self.excluded,
        }
        lines = [f"Sent {self.sent:,} units." if self.batches else "No units were sent."]
        if not (self.sent or any(counts.values())):
            lines.append('The assignments have no rows so far; if they should, check their "where".')
        lines += [f"{label}: {count:,}" for label, count in counts.items() if count]
        lines += [printable(f'No unit has an event for "{name}".') for name in self.eventless]
        lines += [
            printable(
                f'"{name}" fell silent at {time:%Y-%m-%d %H:%M} UTC. Windows that reach past that time stay '
                'open until the events come, the next week shows it to be usual, or the days are "trusted".'
            )
            for name, time in self.doubts.items()
        ]
        return "\n".join([*lines, "", str(self.experiment)])

    __str__ = __repr__


@dataclass(frozen=True)
class SyncRun:
    """A source, read at one time."""

    source: Source
    client: Client
    time: datetime
    snapshot: bool
    engine: Callable[[], Engine]
    """Connects on the first call, so that an unsuitable design does not start a warehouse."""
    extracts: Extracts = field(default_factory=Extracts)

    def sync(self, experiment: Experiment) -> Report:
        scope, held = self.scope(experiment), _held(experiment)
        engine = self.extracts.engine_for(scope, self.engine())
        restated = restate(engine, scope, list(held) if scope.assignments.time else [])
        _refuse_vanished(restated, experiment, held, self.source.of(experiment).erased)
        if not (has_data := bool(experiment.units or held)):
            _refuse_unmatched(restated)
        census, batches = restated.census, []
        if census.counted or has_data:
            receipt = self.client.restate(experiment.id, restated.restatement)
            batches, experiment = [receipt.batch], receipt.experiment
        return Report(
            batches=batches,
            sent=census.counted,
            waiting=census.waiting,
            mixed=census.mixed,
            left_out=census.left_out,
            nameless=census.omitted.nameless,
            outside=census.omitted.before_start + census.omitted.after_end,
            excluded=census.omitted.excluded,
            eventless=restated.eventless,
            doubts=restated.doubts,
            experiment=experiment,
        )

    def sql(self, experiment: Experiment, *, advises: bool = True) -> list[str]:
        """Return the queries. If it `advises`, a comment before the first says what history would save."""
        scope = self.scope(experiment)
        first, *others = preview(self.extracts.engine_for(scope, self.engine()), scope)
        advice = history_advice(Join(scope, self.engine()), self.source.of(experiment)) if advises else []
        return ["".join(f"-- {printable(line)}\n" for line in advice) + first, *others]

    def chosen(self, id: str | None) -> Experiment:
        named = self.source.experiment
        if named and id not in (None, named):
            raise Invalid(f'the source is for "{named}" alone')
        if not (id := id or named):
            raise Invalid('the source serves many experiments: name one as "experiment", or call sync_all')
        return self.client.experiment(id)

    def scope(self, experiment: Experiment) -> Scope:
        if refusal := sync_refusal(experiment, self.snapshot):
            raise refusal
        sent = [phase.as_of for phase in experiment.phases if phase.as_of]
        if sent and max(sent) > self.time:
            raise Conflict(f"the totals of {max(sent).isoformat()} have been sent, which is after as_of")
        starts = {phase.phase: phase.started_at for phase in experiment.phases[1:]}
        eligibility = self.client.population.eligibility(experiment.id)
        return Scope.of(self.source.of(experiment), experiment, starts, self.time, eligibility)


def sync(
    source: Origin,
    client: Client | None = None,
    *,
    experiment: str | None = None,
    snapshot: bool = False,
    as_of: datetime | str | None = None,
    connection: BaseBackend | None = None,
) -> Report:
    """Aggregate every unit so far in the source's engine, and replace the experiment's totals.

    `experiment` picks one from a source that serves many. `as_of` runs as if at that earlier time.
    `connection` is an open Ibis backend to use in place of the source's URL. `snapshot` refuses a design with
    another feed. Nothing is counted twice, however often and from however many places this runs.
    """
    with opened(source, client, snapshot, as_of, connection) as run:
        return run.sync(run.chosen(experiment))


def sql(
    source: Origin,
    client: Client | None = None,
    *,
    experiment: str | None = None,
    snapshot: bool = False,
    as_of: datetime | str | None = None,
    connection: BaseBackend | None = None,
) -> list[str]:
    """Return every query that would read events. Events are read only to say what history would save."""
    with opened(source, client, snapshot, as_of, connection) as run:
        return run.sql(run.chosen(experiment))


def read_source(origin: Origin) -> Source:
    source = validated(Source, origin)
    if isinstance(origin, str | Path):
        source.folder = Path(origin).parent / source.folder
    return source


@contextmanager
def opened(
    origin: Origin,
    client: Client | None,
    snapshot: bool,
    as_of: datetime | str | None,
    backend: BaseBackend | None,
) -> Iterator[SyncRun]:
    source, now = read_source(origin), datetime.now(UTC)
    time = validated(BatchParams, {}, as_of=as_of).as_of or now
    if time > now:
        raise Invalid("`as_of` is in the future, so windows that are still open would pass for closed")
    with ExitStack() as held:
        url, service = source.connection.get_secret_value(), client or held.enter_context(Client())
        engine = cache(lambda: held.enter_context(connect(url, source.folder, backend)))
        yield SyncRun(source, service, time, snapshot, engine)


def sync_refusal(experiment: Experiment, snapshot: bool) -> Refusal | None:
    """Return the reason why no source can feed this experiment, or None if one can."""
    if experiment.status == "finalized":
        return Conflict(
            f'experiment "{experiment.id}" is finalized, and takes no more data', code="finalized"
        )
    if experiment.feed not in (feeds := ["snapshots"] if snapshot else ["batches", "snapshots"]):
        stated = " or ".join(f'"feed: {feed}"' for feed in feeds)
        return Invalid(f'the design of "{experiment.id}" must state {stated} to be fed this way')
    return None


def _held(experiment: Experiment) -> dict[datetime, int]:
    """Return, for some earlier times, the fewest units exposed before them that the service already holds."""
    sent = max((phase.as_of for phase in experiment.phases if phase.as_of), default=None)
    held: dict[datetime, int] = {}
    for metric in experiment.metrics:
        results = [result for result in experiment.results if result.metric == metric.name]
        closed = _total((r.control_units + r.skipped[0], r.units + r.skipped[1]) for r in results)
        still_open = _total((r.open.control_units, r.open.units) for r in results if r.open)
        # Late assignments can make up for a loss among all units, and hardly among the closed ones.
        for time, units in (sent, closed + still_open), (results[0].covers if results else None, closed):
            if time:
                held[time + _TICK] = max(units, held.get(time + _TICK, 0))
    return held


def _total(comparisons: Iterable[tuple[int, int]]) -> int:
    """Add up the units of all arms from each comparison's (control, treatment) counts."""
    pairs = list(comparisons)
    return max((control for control, _ in pairs), default=0) + sum(treated for _, treated in pairs)


def _refuse_vanished(
    restated: Restated, experiment: Experiment, held: Mapping[datetime, int], erased: int
) -> None:
    """Refuse to sync if sent units are gone. Counting up to earlier times keeps new ones from hiding it.

    A unit that has become excluded, or has turned out to be outside, is still in the assignments.
    """
    census, known = restated.census, experiment.population
    ineligible = (
        census.ineligible_before[max(held)] if census.ineligible_before else census.omitted.ineligible
    )
    moved = max(0, ineligible - (known.outside + known.excluded if known else 0))
    losses = [held[time] - units for time, units in census.exposed_before.items()]
    if (gone := max([experiment.units - census.counted - census.left_out, *losses]) - moved) > erased:
        raise Conflict(
            f"{gone:,} of the units that were sent are no longer in the assignments, so nothing was sent; "
            'keep every row since the start, or allow for erased users with "erased"'
        )


def _refuse_unmatched(restated: Restated) -> None:
    """Refuse a first run with unmatched ids, since it would pin definitions that may need to change."""
    for provenance in restated.restatement.metrics.values():
        for finding in provenance.findings:
            if finding.check == "unmatched_ids" and finding.blocks:
                raise Invalid(finding.detail)
