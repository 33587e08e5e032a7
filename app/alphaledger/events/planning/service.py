"""Have a worker process measure a plan's figures, and keep them while the events hardly change."""

import json
import tempfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path

from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.errors import Invalid, quoted
from alphaledger.events import store
from alphaledger.jobs.processes import Budget, Pool, WorkerEnded
from alphaledger.population import store as population_store
from alphaledger.schemas.duration import midnight
from alphaledger.schemas.metrics.metric import Metric, event_columns
from alphaledger.schemas.plan import Measured, PlanRequest
from alphaledger.schemas.population import Eligibility
from alphaledger.settings import MIB

BUDGET = Budget(bytes=2048 * MIB, seconds=100)
_WORKERS = Pool("planner", size=2, niceness=10, wait_seconds=10)
# No figure depends on these fields of a metric.
_JUDGING = {"role", "better", "margin", "min_effect", "description", "format"}


@dataclass(frozen=True)
class Question:
    """What is to be measured. Two questions with the same `key` have the same answer."""

    key: str
    database_url: str = field(repr=False)
    entry: str
    end: datetime
    """The midnight up to which the events are taken to be complete."""
    request: PlanRequest = field(compare=False)
    metrics: list[Metric] = field(compare=False)
    """The one that the plan is sized for, and then the margins."""
    eligibility: Eligibility = field(compare=False)


def measure(service: Service, request: PlanRequest) -> Measured:
    """Measure the figures for a design that has its library's definitions and its history."""
    entry, (lead, *margins) = str(request.entry), request.sized_metrics
    if not _is_measurable(lead):
        raise _refusal(
            f'to be measured, "{lead.name}" needs "events" with a "window"; or give its "baseline"'
        )
    if request.assignment and request.assignment.audience:
        raise _refusal(
            'the events don\'t say who is in the "audience", so a plan from them would promise too many'
            ' units; give a "baseline" and "units_per_day" for that audience instead'
        )
    metrics = [lead, *(m for m in margins if _is_measurable(m) and m.name not in request.guardrails)]
    names = {entry, *(step.event for each in event_columns(metrics).values() for step in each.event_steps)}
    with service.database.read() as connection:
        counts = {count.name: count for count in store.listed_counts(connection, names, (), 0)}
        if entry not in counts:
            raise _refusal(_unknown_entry(connection, entry))
        exclusions = population_store.rules(connection).exclusions
    latest = min(counts[entry].latest, now() - (request.lateness or timedelta(0)))
    eligibility = Eligibility(exclude=request.exclude or {}, exclusions=exclusions)
    sizes = sorted((name, f"{count.rows:.2g}") for name, count in counts.items())
    key = json.dumps(
        [[m.model_dump(mode="json", exclude=_JUDGING) for m in metrics], sizes, eligibility.digest]
    )
    end = midnight(latest)
    url = service.settings.database_url
    measured = _answer(Question(key, url, entry, end, request, metrics, eligibility))
    share = request.assignment.traffic if request.assignment else 1
    if not share:
        raise _refusal('with a "traffic" of 0, no unit enters; plan with the share that it will run at')
    return measured.model_copy(update={"new_units": [share * units for units in measured.new_units]})


def _unknown_entry(connection: Connection, entry: str) -> str:
    sent = {count.name.lower(): count.name for count in store.listed_counts(connection, (), (), 200)}
    similar = get_close_matches(entry.lower(), sent, n=1)
    hint = f"did you mean {quoted(sent[similar[0]])}?" if similar else "the list of events has their names"
    return f"no event {quoted(entry)} has been sent; {hint}"


def _is_measurable(metric: Metric) -> bool:
    columns = metric.event_columns.values()
    return bool(columns) and all(column.window or column.before for column in columns)


def _refusal(message: str) -> Invalid:
    return Invalid(message, field="entry", code="cannot_plan")


@lru_cache(maxsize=64)
def _answer(question: Question) -> Measured:
    # The folder is made here, so that it goes even if the worker is killed.
    with tempfile.TemporaryDirectory(prefix="alphaledger-planner-") as folder:
        try:
            return _WORKERS.run(partial(_in_worker, question, Path(folder)), BUDGET)
        except WorkerEnded:
            raise _refusal(
                f"reading the events took over {BUDGET.seconds:g} seconds or {BUDGET.bytes // MIB:,} MiB; "
                'give a "baseline" and "units_per_day" instead'
            ) from None
        except Invalid as error:
            raise _refusal(str(error)) from None


def _in_worker(question: Question, folder: Path) -> Measured:
    """Only the worker imports the join, whose libraries the server does not need."""
    measured: Measured = import_module("alphaledger.events.planning.figures").measure(question, folder)
    return measured
