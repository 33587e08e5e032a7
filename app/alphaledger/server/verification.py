"""Replay ledger entries and batches, count the events, and report what differs from the database."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy import Connection

from alphaledger import policies
from alphaledger.analysis.conclusion import invalidated
from alphaledger.analysis.look import ANALYSIS_VERSION, REDUCTION_VERSION
from alphaledger.analysis.totals.rearranging import rearranged
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.context import Service
from alphaledger.events import store as event_store
from alphaledger.experiments import records
from alphaledger.experiments.finalize import settle
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import rows
from alphaledger.experiments.write import replay
from alphaledger.ingest import store as batch_store
from alphaledger.ingest import stored_stats
from alphaledger.ingest.preparation import stats_of_rows
from alphaledger.ingest.stored_rows import with_rows
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.account import apply
from alphaledger.ledgers.service import load_ledger
from alphaledger.ledgers.store import EntryRow
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.tables.events import EVENTS, LINKS

ROUNDING = 1e-6
NOT_REPLAYED = {"headline", "status", "final_alpha", "finalized_at", "updated_at", "note", "shipped"}


@dataclass
class Verification:
    ledgers: int = 0
    entries: int = 0
    experiments: int = 0
    batches: int = 0
    differences: list[str] = field(default_factory=list)


@dataclass
class LedgerHistory:
    """What a ledger's entries say of one experiment."""

    draw: policies.Draw
    level: float  # The level that it was judged at.
    finalized: EntryRow | None = None
    invalidated: bool = False


def verify(service: Service) -> Verification:
    report, histories = Verification(), dict[str, LedgerHistory]()
    with service.database.snapshot() as connection:
        for name in ledger_store.names(connection):
            report.ledgers += 1
            report.differences += _labelled(
                f'ledger "{name}"', _check_ledger(connection, name, histories, report)
            )
        for id in rows.ids(connection):
            report.experiments += 1
            report.differences += _labelled(
                f'experiment "{id}"', _check_experiment(connection, id, histories.pop(id, None), report)
            )
        report.differences += _check_event_log(connection)
    report.differences += [
        f'experiment "{id}": a ledger registered it, but it is missing' for id in histories
    ]
    return report


def _labelled(subject: str, differences: Iterator[str]) -> Iterator[str]:
    try:
        yield from (f"{subject}: {difference}" for difference in differences)
    except Exception as error:  # Damage can break a replay anywhere, and the rest must still be checked.
        yield f"{subject}: it can't be replayed ({type(error).__name__}: {error})"


def _compare(stored: Any, replayed: Any, path: str = "") -> Iterator[str]:
    if stored == replayed:
        return
    if isinstance(stored, dict) and isinstance(replayed, dict) and stored.keys() == replayed.keys():
        for key in stored:
            yield from _compare(stored[key], replayed[key], f"{path}.{key}".removeprefix("."))
    elif (
        isinstance(stored, list | tuple)
        and isinstance(replayed, list | tuple)
        and len(stored) == len(replayed)
    ):
        for at, pair in enumerate(zip(stored, replayed, strict=True)):
            yield from _compare(*pair, f"{path}[{at}]")
    elif not (
        isinstance(stored, float)
        and isinstance(replayed, float)
        and math.isclose(stored, replayed, rel_tol=ROUNDING)
    ):
        yield f"{path} is stored as {stored!r:.80} but replays as {replayed!r:.80}"


def _check_ledger(
    connection: Connection, name: str, histories: dict[str, LedgerHistory], report: Verification
) -> Iterator[str]:
    account = load_ledger(connection, name)
    stored, ledger, number = account.view(), policies.Ledger(account.ledger.rules), 0
    for number, entry in enumerate(ledger_store.every_entry(connection, name), 1):
        report.entries += 1
        before, kind, id = ledger.wealth, entry.kind, entry.experiment
        draw = apply(ledger, kind, None if kind == "register" else histories[id].draw, entry._asdict())
        history = histories.setdefault(id, LedgerHistory(draw, draw.level))
        if kind == "finalize":
            history.finalized, history.level = entry, ledger.final_level(draw, entry.uniform)
        history.invalidated |= kind == "invalidate"
        replayed = {
            "number": number,
            "alpha": draw.level,
            "wealth_before": before,
            "wealth_after": ledger.wealth,
        }
        yield from _compare({key: getattr(entry, key) for key in replayed}, replayed, f"entry {number}")
    yield from _compare(account.entries, number, "the number of entries")
    account.ledger = ledger
    yield from _compare(dict(stored), dict(account.view()))


def _check_experiment(
    connection: Connection, id: str, history: LedgerHistory | None, report: Verification
) -> Iterator[str]:
    record = records.load(connection, OPERATOR, id)
    stored, setup = record.view, record.setup
    comparable = np.array([_is_reduced_as_today(metric, record) for metric in setup.design.metrics], bool)
    for counted in with_rows(connection, record.number, batch_store.live_batches(connection, record.number)):
        report.batches += 1
        if counted.rows is not None:
            batch, phase = counted.tallied.batch, counted.tallied.batch.phase - 1
            computed = stats_of_rows(setup, counted.rows, phase).closed
            kept = rearranged(stored_stats.as_stored(setup, counted.tallied), setup.keys).closed
            whole = counted.rows.height == batch.rows and kept.keys() == computed.keys()
            if not whole or not all(
                _is_close(kept[at].only(comparable), computed[at].only(comparable)) for at in kept
            ):
                yield f"the rows of batch {batch.number} do not give its stored moments"
    replayed = replay.whole(connection, record, setup)
    state, view = replayed.state, replayed.view
    stored_sums, sums = (each.totals.closed.extended(len(setup.phases)) for each in (record.state, state))
    if not all(_is_close(stored_sums.phase(at), sums.phase(at)) for at in range(len(setup.phases))):
        yield "its batches do not add up to its stored totals"
    yield from _compare(
        records.GATES.validate_json(rows.gates(connection, record.number)), stored.gates, "the gate"
    )
    yield from _compare(stored.alpha if record.draw else None, history and history.draw.level, "its level")
    if history:
        ended = bool(history.finalized or history.invalidated), history.invalidated
        yield from _compare((stored.status == "finalized", stored.decision == "invalid"), ended, "its end")
    # A decision stands even if a later release would analyse the same data differently.
    if record.row.analysis_version == ANALYSIS_VERSION:
        if stored.status == "finalized":
            view = yield from _check_decision(connection, record, view, history)
        yield from _compare(stored.model_dump(exclude=NOT_REPLAYED), view.model_dump(exclude=NOT_REPLAYED))


def _is_reduced_as_today(metric: Metric, record: StoredExperiment) -> bool:
    """Release 0.1.0 capped only the numerator of a ratio, and skipped the units that lack a covariate."""
    differed = (metric.denominator and metric.cap is not None) or (
        metric.covariate and metric.missing == "skip"
    )
    return record.row.analysis_version >= REDUCTION_VERSION or not differed


def _check_decision(
    connection: Connection, record: StoredExperiment, view: Experiment, history: LedgerHistory | None
) -> Generator[str, None, Experiment]:
    request = record.finalization
    # Reused data can't be detected from this experiment alone, so the stored reason is taken as given.
    if history and history.invalidated and not history.finalized:
        request = request.model_copy(update={"invalid": record.view.invalid})
    level = (
        history.level
        if history and history.finalized
        else record.view.final_alpha or record.setup.terms.level
    )
    conclusion = settle(
        record.setup, view, request, level, lambda raised: replay.whole(connection, record, raised).view
    )
    view = conclusion.view
    if history and history.finalized:
        stored = [history.finalized.p_value, history.finalized.discovery]
        yield from _compare(stored, [conclusion.p_value, conclusion.discovery], "its ledger entry")
    return invalidated(view, record.view.invalid) if record.view.invalid else view


def _is_close(stored: PhaseStats, replayed: PhaseStats) -> bool:
    def arrays(data: PhaseStats) -> list[Any]:
        histograms = (h for key in sorted(data.histograms) for h in data.histograms[key])
        return [
            data.units,
            *vars(data.moments).values(),
            *(part for h in histograms for part in vars(h).values()),
        ]

    return all(
        a.shape == b.shape
        and ((a == b).all() or np.allclose(a, b, rtol=1e-9, atol=1e-15 * np.abs(a).max(initial=0)))
        for a, b in zip(arrays(stored), arrays(replayed), strict=True)
    )


def _check_event_log(connection: Connection) -> Iterator[str]:
    """Check that the stored count of each event, of each variant and of the links agrees with its rows."""
    for stream, name in event_store.miscounted(connection):
        rows = {EVENTS: f'the event "{name}"', LINKS: "the links"}.get(stream, f'the exposures to "{name}"')
        yield f"{rows}: the stored count differs from the number of rows"
