"""Register or plan an experiment, and start or delete a draft."""

import json
from dataclasses import asdict, replace
from datetime import datetime

from sqlalchemy import Connection

from alphaledger.analysis import stakes
from alphaledger.analysis.look import State
from alphaledger.analysis.planning import planner
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.view import opening_view
from alphaledger.assignment import serving
from alphaledger.assignment import store as feature_store
from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Conflict, Invalid, NotFound
from alphaledger.events.planning.service import measure
from alphaledger.experiments import change_log, records
from alphaledger.experiments.present import presenter
from alphaledger.experiments.records import StoredExperiment, not_started
from alphaledger.experiments.reuse import earlier_runs
from alphaledger.experiments.store import changes, rows
from alphaledger.experiments.write.change import Analysed, Change, LogLine, Write
from alphaledger.experiments.write.commit import commit
from alphaledger.experiments.write.snapshot import BaseSnapshot, Snapshot
from alphaledger.ledgers.account import REQUESTED, Account
from alphaledger.ledgers.service import load_ledger
from alphaledger.library import service as library_service
from alphaledger.library.service import resolved
from alphaledger.people.access import Caller
from alphaledger.people.ownership import with_default_owner
from alphaledger.population import store as population_store
from alphaledger.programme import learning
from alphaledger.review import rules as review_rules
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment, Phase
from alphaledger.schemas.plan import Plan, PlanRequest
from alphaledger.settings import Settings


def check_size(settings: Settings, design: Design, phases: int = 1) -> None:
    for field, limit in ("variants", settings.max_variants), ("metrics", settings.max_metrics):
        if len(getattr(design, field)) > limit:
            raise Invalid(f"there are {len(getattr(design, field))}, and the limit is {limit}", field=field)
    if excess := too_many_totals(settings, design, phases):
        raise Invalid(excess)


def too_many_totals(settings: Settings, design: Design, phases: int) -> str | None:
    """Give the message for a design with too many totals, all of which every look reads and writes."""
    metrics, variants = len(design.metrics), len(design.variants)
    if metrics * variants * phases <= settings.max_totals:
        return None
    return (
        f"{metrics} metrics × {variants} variants × {phases} phase{'s' * (phases > 1)} are more than the"
        f" limit of {settings.max_totals:,} totals; register an experiment with fewer of one of them"
    )


def check_terms(setup: Setup) -> None:
    if setup.design.auto_finalize and setup.terms.controls == "fcr" and setup.terms.level:
        raise Invalid(
            "on an fcr ledger, somebody has to say whether the interval is reported", field="auto_finalize"
        )


def first_phase(design: Design) -> list[Phase]:
    weights = design.planned_weights
    return [Phase(phase=1, weights=weights, started_at=design.starts or now())] if weights else []


def differences(design: Design, other: Design) -> list[str]:
    """List the fields that differ. A cap that `other` has since taken from its data does not count."""
    taken = {metric.name: metric for metric in other.metrics}
    design = design.model_copy(
        update={"metrics": [m.pinned_as(taken.get(m.name, m)) for m in design.metrics]}
    )
    return [field for field in Design.model_fields if getattr(design, field) != getattr(other, field)]


def register(service: Service, caller: Caller, design: Design) -> tuple[Experiment, bool]:
    """Register a design. Return the experiment, and whether it is new."""
    caller.reach(design.ledger)
    database = service.database
    with database.transaction():
        database.lock(f'the id "{design.id}"')
        with database.read() as connection:
            if row := rows.find(connection, design.id):
                _check_is_retry(connection, caller, design, StoredExperiment(row))
                trail.nothing_changed()
                return presenter.read(connection, service.settings, design.id), False
            snapshot = BaseSnapshot(service=service, connection=connection, caller=caller)
            change = _registered(snapshot, design)
        with database.write() as connection:
            return commit(connection, snapshot, None, change).view, True


def _registered(snapshot: BaseSnapshot, design: Design) -> Analysed:
    check_size(snapshot.service.settings, design)
    design = resolved(snapshot.connection, with_default_owner(design, snapshot.caller))
    change = opened(snapshot, design, created_at=snapshot.time)
    stated = design.model_dump(mode="json", exclude_defaults=True)
    return replace(
        change,
        columns={**change.columns, "id": design.id, "batches": 0},
        log=[LogLine("register", {}, stated | {"alpha": change.view.alpha})],
    )


def _check_is_retry(connection: Connection, caller: Caller, design: Design, record: StoredExperiment) -> None:
    """Refuse a taken id unless the design is the same. That is a retry, even if a draft has started."""
    stored = record.setup.design
    if not caller.reaches(record.row.ledger):
        raise Conflict(f'the id "{design.id}" is taken; choose a new one', code="id_taken")
    defaults = {"draft": False, "owner": design.owner or stored.owner}
    again = stakes.with_default_start(
        resolved(connection, design, stored).model_copy(update=defaults), stored.starts
    )
    if changed := [name for name in differences(again, stored) if name != "draft"]:
        raise Conflict(
            f'"{design.id}" is registered with another design ({", ".join(changed)} differ);'
            " correct it (PATCH, or `alphaledger amend`), or choose a new id",
            code="id_taken",
        )
    if stored.draft and not design.draft:
        raise not_started(design.id)
    if design.draft and not (stored.draft or record.setup.started_at):
        raise Conflict(
            f'"{design.id}" is registered and has started; a draft needs a new id', code="id_taken"
        )


def opened(
    snapshot: BaseSnapshot, design: Design, created_at: datetime, started_at: datetime | None = None
) -> Analysed:
    """Give the experiment as it is before any data. Unless it is a draft, it draws its level."""
    connection, draw = snapshot.connection, None
    writes, account, learned = tie_to_original(snapshot, design), account_of(connection, design), None
    if not design.draft:
        # Fitting the prior to the ledger's history takes time, so it comes before the ledger's lock.
        if past := learning.latest(connection, design):
            learned = learning.with_fitted_priors(offered(account, design), past).terms
        account = snapshot.account(design.ledger) if design.ledger else None
        snapshot.service.database.lock(population_store.LOCK)
    setup = offered(account, design, learned)
    review = review_rules.for_opening(snapshot, design, account)
    setup = setup.replace(company=population_store.rules(connection), started_at=started_at, review=review)
    setup = setup.replace(serving=serving.started(snapshot, design))
    if account and design.has_primary and not design.draft:
        requested = {name: getattr(design, name) for name in REQUESTED}
        draw, entry = account.enter("register", design.id, None, **requested)
        writes.append(entry)
    return Analysed(
        view=opening_view(setup, created_at),
        setup=setup,
        state=State.start(setup),
        columns={"ledger": design.ledger, "draw": draw and json.dumps(asdict(draw))},
        writes=writes,
    )


def tie_to_original(snapshot: BaseSnapshot, design: Design) -> list[Write]:
    """Check and lock the experiment that a design follows, and give the write that links it to its rerun.

    A draft is not linked until it starts.
    """
    if not design.follows:
        return []
    try:
        records.head(snapshot.connection, snapshot.caller, design.follows)
        rows.lock(snapshot.service.database, design.follows)
        original = records.load(snapshot.connection, snapshot.caller, design.follows)
    except NotFound as absence:
        raise Invalid(str(absence), field="follows") from None
    if original.row.status == "draft":
        raise Invalid(f'"{design.follows}" is a draft, so there is nothing to run again', field="follows")
    if design.id in earlier_runs(snapshot.connection, design):
        raise Invalid(f'"{design.follows}" is itself a rerun of "{design.id}"', field="follows")
    ids = [*original.setup.followed_by, design.id]
    view = original.view.model_copy(update={"followed_by": ids, "updated_at": snapshot.time})
    change = Change(view, original.setup.replace(followed_by=ids))
    return [] if design.draft else [lambda connection, _: commit(connection, snapshot, original, change)]


def plan(service: Service, caller: Caller, request: PlanRequest) -> Plan:
    caller.reach(request.ledger)
    check_size(service.settings, request)
    with service.database.read() as connection:
        request = resolved(connection, request)
        setup = offered(account_of(connection, request), request)
        past = learning.latest(connection, request)
    measured = measure(service, request) if request.entry and request.feeding.analysed else None
    return planner.plan(learning.with_fitted_priors(setup, past), request, measured)


def account_of(connection: Connection, design: Design) -> Account | None:
    return load_ledger(connection, design.ledger, named_in_body=True) if design.ledger else None


def offered(account: Account | None, design: Design, learned: Terms | None = None) -> Setup:
    """Give the setup of a design under the terms that its ledger offers now."""
    time = now()
    stakes.check_placed_in_time(design, design.starts, time)
    design = stakes.with_default_start(design, time)
    terms = Terms() if design.has_primary else Terms(level=None)
    if account:
        rules = account.ledger.rules
        terms = Terms.model_validate(
            {
                "level": account.quote(design) if design.has_primary else None,
                "ledger_alpha": rules.alpha,
                "controls": rules.controls,
                "e_values": rules.uses_e_values and design.has_primary,
                "funding": account.funding,
            }
        )
    setup = Setup(design=design, terms=terms, phases=first_phase(design))
    check_terms(setup)
    return learning.with_priors_from(setup, learned)


def start(snapshot: Snapshot) -> Change:
    """Start a draft with the library's latest definitions, and draw its level. A retry changes nothing."""
    if snapshot.record.row.status != "draft":
        return Change()
    stored = snapshot.setup.design
    draft = library_service.with_latest_versions(snapshot.connection, stored)
    design = draft.model_copy(update={"draft": False})
    change = opened(snapshot, design, snapshot.view.created_at, started_at=snapshot.time)
    change.view.updated_at = snapshot.time
    log = [LogLine("amend", *change_log.between(stored, draft))] if draft != stored else []
    log.append(LogLine("start", {"status": "draft"}, {"status": "running", "alpha": change.view.alpha}))
    return change.preceded_by(log)


def delete(snapshot: Snapshot) -> Change:
    if snapshot.record.row.status != "draft":
        raise Conflict(
            f'"{snapshot.view.id}" has started, and only a draft can be deleted;'
            " to end it, finalize it as invalid"
        )
    stated = snapshot.setup.design.model_dump(mode="json", exclude_defaults=True)
    writes: list[Write] = [changes.delete_draft, lambda to, _: feature_store.publish(to, snapshot.view, None)]
    return Change(log=[LogLine("delete", stated, {})], writes=writes)
