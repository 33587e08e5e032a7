"""One run: read the experiment, restate all its units, and send them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from ibis import BaseBackend
from pydantic import BaseModel, Field

from alphaledger.client import Client, Experiment
from alphaledger.client.documents import validated
from alphaledger.client.text import printable
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.data import Delivery
from alphaledger.warehouse.engine import Engine, connect
from alphaledger.warehouse.restatement import Restated, queries, restate
from alphaledger.warehouse.scope import Scope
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


def sync(
    source: Origin,
    client: Client | None = None,
    *,
    snapshot: bool = False,
    as_of: datetime | str | None = None,
    connection: BaseBackend | None = None,
) -> Report:
    """Aggregate every unit so far in the source's engine, and replace the experiment's totals.

    `as_of` runs as if at that earlier time. `connection` is an open Ibis backend to use in place of the
    source's URL. `snapshot` refuses a design with another feed. Nothing is counted twice, however often and
    from however many places this runs.
    """
    with (
        nullcontext(client) if client else Client() as service,
        _prepared(source, service, snapshot, as_of, connection) as (fields, experiment, engine, scope),
    ):
        held = _held(experiment)
        restated = restate(engine, scope, list(held) if scope.assignments.time else [])
        _refuse_vanished(restated, experiment, held, fields.erased)
        if not experiment.units:
            _refuse_unmatched(restated)
        census, batches = restated.census, []
        if census.counted or experiment.units:
            receipt = service.restate(experiment.id, restated.restatement)
            batches, experiment = [receipt.batch], receipt.experiment
    return Report(
        batches=batches,
        sent=census.counted,
        waiting=census.waiting,
        mixed=census.mixed,
        left_out=census.left_out,
        nameless=census.nameless,
        eventless=restated.eventless,
        doubts=restated.doubts,
        experiment=experiment,
    )


def sql(
    source: Origin,
    client: Client | None = None,
    *,
    snapshot: bool = False,
    as_of: datetime | str | None = None,
    connection: BaseBackend | None = None,
) -> list[str]:
    """The queries that would compute the summaries now. It reads column types and the first exposure."""
    with (
        nullcontext(client) if client else Client() as service,
        _prepared(source, service, snapshot, as_of, connection) as (_, _, engine, scope),
    ):
        return queries(engine, scope)


@contextmanager
def _prepared(
    origin: Origin, client: Client, snapshot: bool, as_of: datetime | str | None, backend: BaseBackend | None
) -> Iterator[tuple[Source, Experiment, Engine, Scope]]:
    source = validated(Source, origin)
    if isinstance(origin, str | Path):
        source.folder = Path(origin).parent / source.folder
    now = datetime.now(UTC)
    time = validated(Delivery, {}, as_of=as_of).as_of or now
    if time > now:
        raise Invalid("as_of is in the future, so windows that are still open would pass for closed")
    experiment = client.experiment(source.experiment)
    if experiment.status == "finalized":
        raise Conflict(f'experiment "{experiment.id}" is finalized, and takes no more data')
    if experiment.feed not in (feeds := ["snapshots"] if snapshot else ["batches", "snapshots"]):
        stated = " or ".join(f'"feed: {feed}"' for feed in feeds)
        raise Invalid(f'the design of "{experiment.id}" must state {stated} to be fed this way')
    if (latest := max((phase.as_of for phase in experiment.phases if phase.as_of), default=time)) > time:
        raise Conflict(f"the totals of {latest.isoformat()} have been sent, which is after as_of")
    scope = Scope.of(
        source, experiment, {phase.phase: phase.started_at for phase in experiment.phases[1:]}, time
    )
    with connect(source.connection.get_secret_value(), source.folder, backend) as engine:
        yield source, experiment, engine, scope


def _held(experiment: Experiment) -> dict[datetime, int]:
    """For some times, how many units exposed before them the service holds at least."""
    sent = [phase.as_of for phase in experiment.phases if phase.as_of]
    held = {max(sent) + _TICK: experiment.units} if sent else {}
    # Late assignments make up for a loss in that count, and hardly in one of closed windows.
    for metric in experiment.metrics:
        results = [result for result in experiment.results if result.metric == metric.name]
        if results and results[0].covers:
            control = max(result.control_units + result.skipped[0] for result in results)
            closed = control + sum(result.units + result.skipped[1] for result in results)
            held.setdefault(results[0].covers + _TICK, closed)
    return held


def _refuse_vanished(
    restated: Restated, experiment: Experiment, held: Mapping[datetime, int], erased: int
) -> None:
    """Counting up to earlier times keeps new units from hiding the loss of old ones."""
    census = restated.census
    losses = [held[time] - units for time, units in census.exposed_before.items()]
    if (gone := max([experiment.units - census.counted - census.left_out, *losses])) > erased:
        raise Conflict(
            f"{gone:,} of the units that were sent are no longer in the assignments, so nothing was sent; "
            'keep every row since the start, or allow for erased users with "erased"'
        )


def _refuse_unmatched(restated: Restated) -> None:
    """The first run pins the definitions, and the cure for ids that don't match may be to change them."""
    for provenance in restated.restatement.metrics.values():
        for finding in provenance.findings:
            if finding.check == "unmatched_ids":
                raise Invalid(finding.detail)
