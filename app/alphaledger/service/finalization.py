"""End an experiment, and tell its ledger."""

import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from alphaledger.analysis.conclusion import Conclusion, annotated, check, conclude, invalidated
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import settled
from alphaledger.errors import Conflict, Forbidden, Moved, Refusal
from alphaledger.schemas.experiment import Aftermath, Experiment, Finalization
from alphaledger.service import change_log, grounds, presenter, records, reuse
from alphaledger.service.access import OPERATOR
from alphaledger.service.change import Change, LogLine, Write
from alphaledger.service.commit import write
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.rebuild import replayed
from alphaledger.service.snapshot import Snapshot
from alphaledger.store import experiments


@dataclass(frozen=True, kw_only=True)
class Finalized(Change):
    conclusion: Conclusion
    is_randomized: bool
    """Whether the ledger raises the level by chance."""


def finalize_if_settled(service: Service, view: Experiment) -> Experiment:
    """Act on `auto_finalize`. Not in the look's transaction, so that no batch waits for a ledger."""
    if view.auto_finalize and view.status == "running" and settled(view):
        # An open upload, or a ledger that is busy: the next look or the sweep tries again.
        with suppress(Refusal):
            return write(service, OPERATOR, view.id, _if_settled, patient=False).view
    return view


def _if_settled(snapshot: Snapshot) -> Change:
    is_due = settled(snapshot.view) and not snapshot.record.state.totals.loading
    return finalize(snapshot, Finalization()) if is_due else Change()


def finalize_settled(service: Service) -> None:
    """Those that `auto_finalize` could not end at their last look."""
    with service.database.read() as connection:
        ids = experiments.due_to_finalize_themselves(connection)
    for id in ids:
        if service.stopping.is_set():
            return
        with service.database.read() as connection:
            view = records.load(connection, OPERATOR, id).view
        finalize_if_settled(service, view)


def finalize(snapshot: Snapshot, request: Finalization, etags: Collection[str] = ()) -> Change:
    """With `etags`, it decides only on the grounds that one of them came with."""
    if snapshot.view.status == "finalized":
        return _again(snapshot, request)
    return decide(snapshot, request, etags)


def decide(snapshot: Snapshot, request: Finalization, etags: Collection[str] = ()) -> Finalized:
    """End a running experiment. The replay and the samples take time, so they precede the ledger's lock."""
    _check_ready(snapshot, request, etags)
    connection, record, id = snapshot.connection, snapshot.record, snapshot.view.id
    name, draw, level, uniform = record.row.ledger, record.draw, record.setup.terms.level, None
    ledger = load_ledger(connection, name).ledger if name and draw else None
    is_randomized = bool(ledger and ledger.rules.randomized)
    if ledger and draw and is_randomized and not snapshot.is_preview:
        # It is drawn only now, and shown only with the decision. Known earlier, it could steer the stopping.
        uniform = 1 - secrets.SystemRandom().random()
        level = ledger.final_level(draw, uniform)
    conclusion = settle(record.setup, record.view, request, level, lambda s: replayed(snapshot, s).view)
    samples = reuse.Samples.taken(connection, record)
    writes: list[Write] = [lambda writing, _: reuse.keep(writing, record, samples)]
    if name and draw:
        account = snapshot.account(name)
        # Under the ledger's lock, so that of two experiments with the same rows the second sees the first.
        if reuse.is_at_stake(record, conclusion):
            conclusion = reuse.unless_reused(connection, record, request, conclusion, samples)
        if conclusion.view.decision == "invalid":
            _, entry = account.post("invalidate", id, draw)
        else:
            result = {"p_value": conclusion.p_value, "discovery": conclusion.discovery, "uniform": uniform}
            _, entry = account.post("finalize", id, draw, **result)
        writes.append(entry)
    view = conclusion.view.model_copy(
        update={
            "status": "finalized",
            "final_alpha": level if uniform else None,
            "finalized_at": snapshot.time,
            "updated_at": snapshot.time,
        }
    )
    return Finalized(
        view,
        columns={"finalization": request.model_dump_json(exclude_unset=True)},
        log=[LogLine("finalize", *_between(record.view, view))],
        writes=writes,
        conclusion=conclusion,
        is_randomized=is_randomized,
    )


def _check_ready(snapshot: Snapshot, request: Finalization, etags: Collection[str]) -> None:
    record, id = snapshot.record, snapshot.view.id
    connection, settings = snapshot.connection, snapshot.service.settings
    record.require_running("its decision stands")
    check(record.setup, request)
    if not request.invalid:
        presenter.require_current(connection, settings, id)
    if etags and not grounds.are_named(presenter.shown(connection, settings, record.view), etags):
        raise Moved(f'"{id}" has changed since you read it; read it again, and decide on that')
    if record.state.totals.loading and not request.invalid:
        raise Conflict(f'past rows are still arriving for "{id}"; finalize it once they are all in')
    if upload := snapshot.open_upload:
        raise Conflict(
            f'the upload "{upload}" is still open; send its last part,'
            f" or discard it with DELETE /experiments/{id}/uploads/{upload}"
        )


def _between(old: Experiment, new: Experiment) -> tuple[change_log.Fields, change_log.Fields]:
    before, after = (
        view.model_dump(include={"status", "decision", "invalid", "note", "shipped"}) for view in (old, new)
    )
    return change_log.differing(before, after)


def settle(
    setup: Setup,
    view: Experiment,
    request: Finalization,
    level: float | None,
    replay: Callable[[Setup], Experiment],
) -> Conclusion:
    """The conclusion at `level`. Where a randomized policy raised it, the batches are analysed again."""
    if level != setup.terms.level and setup.design.feeding.analysed:
        raised = setup.replace(terms=setup.terms.model_copy(update={"raised_level": level}))
        view = replay(raised)
    return conclude(setup, view, request, level)


def _again(snapshot: Snapshot, request: Finalization) -> Change:
    """The same request changes nothing, and an admin's `invalid` withdraws the decision."""
    record = snapshot.record
    view, first = record.view, record.finalization
    said = annotated(record.setup.design, view, request)
    if not request.invalid:
        for field, value in request:
            if field not in Aftermath.model_fields and value not in (None, getattr(first, field)):
                raise Conflict(f'"{view.id}" was finalized with another {field}, and that stands')
        for field in _between(view, said)[1]:
            raise Conflict(
                f'"{view.id}" was finalized with another {field}; correct it (PATCH, or `alphaledger amend`)'
            )
    if not request.invalid or view.decision == "invalid":
        return Change()
    if snapshot.caller.scope != "admin":
        raise Forbidden('only the scope "admin" may declare a finalized experiment invalid')
    writes: list[Write] = []
    if record.row.ledger and record.draw:
        _, entry = snapshot.account(record.row.ledger).post("invalidate", view.id, record.draw)
        writes.append(entry)
    view = invalidated(said, request.invalid).model_copy(update={"updated_at": snapshot.time})
    return Change(view, log=[LogLine("invalidate", *_between(record.view, view))], writes=writes)


def annotate(snapshot: Snapshot, said: Aftermath) -> Change:
    """Correct the note on a decision, or what shipped."""
    if snapshot.record.row.status != "finalized":
        raise Conflict('"note" and "shipped" belong to a decision; give them when you finalize')
    view = annotated(snapshot.setup.design, snapshot.view, said)
    before, after = _between(snapshot.view, view)
    if not after:
        return Change()
    return Change(
        view.model_copy(update={"updated_at": snapshot.time}), log=[LogLine("amend", before, after)]
    )
