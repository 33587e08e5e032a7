"""Play the demo's company through the service: its past at once, then its present as time passes."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from functools import cached_property, partial

import numpy as np
import polars as pl

from alphaledger.cli.demo.company import LEDGERS, LIBRARY, METRICS, OWNERS, STORIES, Story
from alphaledger.context import Service, now, simulated_time
from alphaledger.errors import Refusal
from alphaledger.events.log import Addition, Log
from alphaledger.experiments import finalize as experiment_finalize
from alphaledger.experiments import phases, records, register
from alphaledger.experiments.write.commit import write
from alphaledger.ingest import service as batch_service
from alphaledger.ledgers import service as ledger_service
from alphaledger.library import service as library_service
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.design import Design, NewPhase
from alphaledger.schemas.experiment import Finalization
from alphaledger.schemas.ledger import NewLedger
from alphaledger.schemas.metrics.library import Definition
from alphaledger.tables.body import Body
from alphaledger.tables.events import EVENTS, EventRow, packed

LIVE_SECONDS = 2
# An hour's worth, so that a forgotten demo does not fill the disk.
LIVE_BATCHES = 1800
# Days ago, and what happened then.
Event = tuple[float, Callable[[], object]]


class _Run:
    """One story's experiment. Each has a seed of its own, so the demo always tells the same past."""

    def __init__(self, service: Service, story: Story) -> None:
        self.service, self.story = service, story
        self.random = np.random.default_rng(zlib.crc32(story.id.encode()))
        self.variants = ["control", *story.treatments]
        self.weights, self.phase = np.ones(len(self.variants)), 1
        self.exposed = 0

    def events(self) -> Iterator[Event]:
        story = self.story
        yield story.started, self.register
        for day in range(story.days):
            if day in story.ramp:
                yield story.started - day, partial(self.start_phase, story.ramp[day])
            if story.daily:
                yield story.started - day - 1, partial(self.send, story.daily)
        if story.ending is not None:
            ending = Finalization(**story.ending)
            finalize = partial(write, self.service, OPERATOR, story.id, experiment_finalize.finalize, ending)
            yield story.started - story.days - 0.2, finalize

    def register(self) -> None:
        story = self.story
        labels = {"id": story.id, "description": story.description, "team": story.team}
        measured = {
            "variants": self.variants,
            "feed": "batches",
            "columns": {"unit": None},
            "metrics": [{"name": name} | METRICS[name].design for name in story.lifts],
        }
        fields = labels | {"owner": OWNERS[story.team]} | (measured if story.lifts else {}) | story.design
        register.register(self.service, OPERATOR, Design.model_validate(fields))

    def start_phase(self, weights: list[float]) -> None:
        written = write(self.service, OPERATOR, self.story.id, phases.start, NewPhase(weights=weights))
        self.phase = len(written.view.phases)
        self.weights = np.array(weights)

    def send(self, units: int) -> None:
        shares = self.weights * np.where(np.arange(len(self.weights)), 1 - self.story.lost, 1)
        arms = self.random.choice(len(shares), units, p=shares / shares.sum())
        columns = {"variant": pl.Series(self.variants).gather(arms)}
        for name, lifts in self.story.lifts.items():
            metric = METRICS[name]
            means = metric.mean * (1 + np.append(0, np.broadcast_to(lifts, len(shares) - 1)))[arms]
            if metric.spread:
                noise = self.random.lognormal(-(metric.spread**2) / 2, metric.spread, units)
                columns[name] = pl.Series((means * noise).round(2))
            else:
                columns[name] = pl.Series(self.random.binomial(1, means))
        if self.story.has_events:
            return self._send_events(pl.DataFrame(columns))
        body = Body(pl.DataFrame(columns).write_csv().encode(), "text/csv")
        submission = batch_service.Submission("observations", body, BatchParams(phase=self.phase))
        batch_service.ingest(self.service, OPERATOR, self.story.id, submission)

    def _send_events(self, units: pl.DataFrame) -> None:
        """Send the exposures and the events that these units' values stand for."""
        with self.service.database.read() as connection:
            head = records.head(connection, OPERATOR, self.story.id)
        if head.row.status == "finalized":
            return
        ids = [f"visitor-{self.exposed + row}" for row in range(units.height)]
        self.exposed, time = self.exposed + units.height, now()
        entries = [
            EventRow(head.number, *pair, time, None, None) for pair in zip(ids, units["variant"], strict=True)
        ]
        for name in self.story.lifts:
            events = LIBRARY[name]
            for unit, value in zip(ids, units[name], strict=True):
                properties = packed({events["value"]: str(value)} if "value" in events else {})
                if value:
                    entries.append(EventRow(EVENTS, unit, events["event"], time, properties, None))
        self._log.append([Addition(entries)])

    @cached_property
    def _log(self) -> Log:
        return Log(self.service)


class Simulation:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.runs = [_Run(service, story) for story in STORIES]

    def play_history(self) -> None:
        present = now()
        first = max(story.started for story in STORIES)
        events: list[Event] = [
            (first, partial(ledger_service.create, self.service, OPERATOR, NewLedger(**rules)))
            for rules in LEDGERS
        ]
        definitions = {name: Definition.model_validate(each) for name, each in LIBRARY.items()}
        events.append(
            (first, partial(library_service.apply, self.service, OPERATOR, definitions, dry_run=False))
        )
        events += [event for run in self.runs for event in run.events()]
        for days_ago, happen in sorted(events, key=lambda event: -event[0]):
            then = copy_context()
            then.run(simulated_time.set, present - timedelta(days=days_ago))
            then.run(happen)

    def run_live(self, stopping: threading.Event) -> None:
        for _ in range(LIVE_BATCHES):
            for run in self.runs:
                # A visitor may have finalized it, or started a phase.
                with suppress(Refusal):
                    if run.story.live:
                        run.send(run.story.live)
            if stopping.wait(LIVE_SECONDS):
                return
