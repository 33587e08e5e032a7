"""Sync every experiment that a source serves. Each succeeds or fails independently."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from ibis import BaseBackend
from pydantic import BaseModel, Field

from alphaledger.client import Client, Experiment
from alphaledger.client.text import printable, table
from alphaledger.errors import Refusal
from alphaledger.warehouse.join.binding import missing_event_table
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.run import Origin, Report, SyncRun, opened, sync_refusal

ADVICE_ELSEWHERE = "To see what history would save, which takes a scan, add --experiment ID."


class Outcome(BaseModel):
    experiment: str
    status: Literal["synced", "skipped", "failed", "previewed"]
    reason: str | None = Field(None, description="Why it was skipped, or failed")
    report: Report | None = None
    sql: list[str] | None = Field(None, description="Of a dry run")

    @property
    def summary(self) -> str:
        if not self.report:
            return self.reason or ""
        experiment = self.report.experiment
        gates = "/".join(sorted({gate.verdict for gate in experiment.gates.values()}))
        flags = ", ".join(dict.fromkeys(flag.check for flag in experiment.health))
        eventless = ", ".join(self.report.eventless)
        parts = gates and f"gate: {gates}", flags, eventless and f"no events for {eventless}"
        return "; ".join([f"{self.report.sent:,} units", *filter(None, parts)])


class Outcomes(BaseModel):
    experiments: list[Outcome] = Field(description="One for each running experiment, oldest first")
    shared_sql: list[str] = Field([], description="The scans that serve several experiments at once")
    notes: list[str] = Field([], description="Remarks on the whole run")

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.experiments if outcome.status == "failed"]

    def __repr__(self) -> str:
        outcomes = table((x.experiment, x.status, x.summary) for x in self.experiments)
        return "\n".join([outcomes or "No experiment is running.", *map(printable, self.notes)])

    __str__ = __repr__


def sync_all(
    source: Origin,
    client: Client | None = None,
    *,
    snapshot: bool = False,
    as_of: datetime | str | None = None,
    connection: BaseBackend | None = None,
    dry_run: bool = False,
) -> Outcomes:
    """`sync` every running experiment that the source can serve, as of one time, on one connection.

    One that fails raises nothing, so check the answer's `failed`. A `dry_run` gives each one's SQL and sends
    nothing.
    """
    with opened(source, client, snapshot, as_of, connection) as run:
        engine = run.engine()  # A connection that fails does so once, and not for each experiment.
        ids = _ids(run)[::-1]
        if run.source.temporary_tables and len(ids) > 1:
            run.extracts.make(engine, _scopes(run, ids), dry_run=dry_run)
        outcomes = [_outcome(run, id, dry_run, is_alone=len(ids) == 1) for id in ids]
        notes = [*run.extracts.notes, *([ADVICE_ELSEWHERE] if dry_run and len(ids) > 1 else [])]
        return Outcomes(experiments=outcomes, shared_sql=run.extracts.sql, notes=notes)


def _ids(run: SyncRun) -> list[str]:
    if run.source.experiment:
        return [run.source.experiment]
    wanted = run.source.only.model_dump(exclude_none=True)
    return [each.id for each in run.client.experiments(status="running", brief=True, **wanted)]


def _scopes(run: SyncRun, ids: Sequence[str]) -> list[Scope]:
    """Return the scopes of the experiments that can be synced. Each of the others reports its own error."""
    scopes = []
    for id in ids:
        with suppress(Refusal):
            if not _not_served(run, experiment := run.client.experiment(id)):
                scopes.append(run.scope(experiment))
    return scopes


def _outcome(run: SyncRun, id: str, dry_run: bool, *, is_alone: bool) -> Outcome:
    try:
        # Read only now, since it may have changed while the others ran.
        experiment = run.client.experiment(id)
        if not run.source.experiment and (reason := _not_served(run, experiment)):
            return Outcome(experiment=id, status="skipped", reason=reason)
        if dry_run:
            return Outcome(experiment=id, status="previewed", sql=run.sql(experiment, advises=is_alone))
        report = run.sync(experiment)
    except Exception as error:  # One experiment's failure must not stop the others.
        reason = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        return Outcome(experiment=id, status="failed", reason=reason)
    if not report.batches:
        return Outcome(experiment=id, status="skipped", reason="the assignments have no units for it")
    return Outcome(experiment=id, status="synced", report=report)


def _not_served(run: SyncRun, experiment: Experiment) -> str | None:
    if refusal := sync_refusal(experiment, run.snapshot):
        return str(refusal)
    if reason := missing_event_table(run.source.of(experiment), experiment):
        return reason
    kinds = (batch.kind for batch in run.client.batches(experiment.id) if batch.status != "voided")
    if next(kinds, "restatement") != "restatement":
        return "its data is posted as rows or summaries"
    return None
