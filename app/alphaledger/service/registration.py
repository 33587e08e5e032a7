"""Register an experiment, or plan one without drawing."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, exc

from alphaledger.analysis import planner, stakes
from alphaledger.analysis.look import ANALYSIS_VERSION, State
from alphaledger.analysis.packing import pack_state
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.view import opening_view
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment, Phase
from alphaledger.schemas.plan import Plan, PlanRequest
from alphaledger.service import change_log, learning, reruns
from alphaledger.service.access import Caller
from alphaledger.service.account import REQUESTED, Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.library import resolved
from alphaledger.service.records import StoredExperiment, not_started, view_columns
from alphaledger.settings import Settings
from alphaledger.store import experiments, library, population


def check_size(settings: Settings, design: Design, phases: int = 1) -> None:
    for field, limit in ("variants", settings.max_variants), ("metrics", settings.max_metrics):
        if len(getattr(design, field)) > limit:
            raise Invalid(f"{field}: there are {len(getattr(design, field))}, and the limit is {limit}")
    if excess := too_many_totals(settings, design, phases):
        raise Invalid(excess)


def too_many_totals(settings: Settings, design: Design, phases: int) -> str | None:
    """Every look reads and writes them all."""
    metrics, variants = len(design.metrics), len(design.variants)
    if metrics * variants * phases <= settings.max_totals:
        return None
    return (
        f"{metrics} metrics × {variants} variants × {phases} phase{'s' * (phases > 1)} are more than the"
        f" limit of {settings.max_totals:,} totals; register an experiment with fewer of one of them"
    )


def check_terms(setup: Setup) -> None:
    if setup.design.auto_finalize and setup.terms.controls == "fcr" and setup.terms.level:
        raise Invalid("auto_finalize: on an fcr ledger, somebody has to say whether the interval is reported")


def first_phase(design: Design) -> list[Phase]:
    weights = design.planned_weights
    return [Phase(phase=1, weights=weights, started_at=design.starts or now())] if weights else []


def differences(design: Design, other: Design) -> list[str]:
    """A cap that the `other` has taken from its data since is no difference."""
    taken = {metric.name: metric for metric in other.metrics}
    design = design.model_copy(
        update={"metrics": [m.pinned_as(taken.get(m.name, m)) for m in design.metrics]}
    )
    return [field for field in Design.model_fields if getattr(design, field) != getattr(other, field)]


def register(service: Service, caller: Caller, design: Design) -> tuple[Experiment, bool]:
    """The experiment, and whether it is new."""
    caller.reach(design.ledger)
    learned = lessons(service, design)
    try:
        return _register(service, caller, design, learned)
    except exc.IntegrityError:  # A request under another ledger's lock has just taken the id.
        return _register(service, caller, design, learned)


def lessons(service: Service, design: Design) -> Terms | None:
    """What the ledger's history teaches a design that is about to draw. It is fitted before any lock."""
    with service.database.read() as connection:
        held = experiments.head(connection, design.id)
        if design.draft or (held and held.status != "draft"):
            return None
        if not (past := learning.latest(connection, design)):
            return None
        check_size(service.settings, design)
        setup = offered(account_of(connection, design, lock=False), resolved(connection, design))
    return learning.informed(setup, past).terms


def _register(
    service: Service, caller: Caller, design: Design, learned: Terms | None
) -> tuple[Experiment, bool]:
    with service.database.write() as connection:
        followed = reruns.original(connection, caller, design)
        account = account_of(connection, design, lock=True)
        if row := experiments.find(connection, design.id):
            return _again(connection, caller, design, StoredExperiment(row)), False
        check_size(service.settings, design)
        design = resolved(connection, design)
        view, columns = opened(connection, account, offered(account, design, learned), now())
        number = experiments.add(
            connection, id=design.id, ledger=design.ledger, batches=0, **columns, **view_columns(view)
        )
        library.set_metrics(connection, number, design.metrics)
        if design.tags:
            experiments.set_tags(connection, number, design.tags)
        if not design.draft:
            reruns.tie(connection, followed, design.id)
        stated = design.model_dump(mode="json", exclude_defaults=True)
        change_log.write(connection, number, caller, "register", {}, stated | {"alpha": view.alpha})
        return view, True


def _again(connection: Connection, caller: Caller, design: Design, record: StoredExperiment) -> Experiment:
    """The same design is a retry, even if its draft has started since."""
    held = record.setup.design
    if not caller.reaches(record.row.ledger):
        raise Conflict(f'the id "{design.id}" is taken; choose a new one')
    again = stakes.starting_by(
        resolved(connection, design, held).model_copy(update={"draft": False}), held.starts
    )
    if changed := [name for name in differences(again, held) if name != "draft"]:
        raise Conflict(
            f'"{design.id}" is registered with another design ({", ".join(changed)} differ);'
            " correct it (PATCH, or `alphaledger amend`), or choose a new id"
        )
    if held.draft and not design.draft:
        raise not_started(design.id)
    if design.draft and not (held.draft or record.setup.started_at):
        raise Conflict(f'"{design.id}" is registered and has started; a draft needs a new id')
    return record.view


def opened(
    connection: Connection, account: Account | None, setup: Setup, created_at: datetime
) -> tuple[Experiment, dict[str, Any]]:
    """Its view before any data, and the columns to store beside that. Unless it is a draft, it draws."""
    design, draw = setup.design, None
    setup = setup.replace(company=population.rules(connection, lock=True))
    if account and design.has_primary and not design.draft:
        requested = {name: getattr(design, name) for name in REQUESTED}
        draw = account.post(connection, "register", design.id, None, **requested)
    return opening_view(setup, created_at), {
        "setup": setup.model_dump_json(),
        "draw": draw and json.dumps(asdict(draw)),
        "state": pack_state(State.start(setup)),
        "analysis_version": ANALYSIS_VERSION,
    }


def plan(service: Service, caller: Caller, request: PlanRequest) -> Plan:
    caller.reach(request.ledger)
    check_size(service.settings, request)
    with service.database.read() as connection:
        request = resolved(connection, request)
        setup = offered(account_of(connection, request, lock=False), request)
        past = learning.latest(connection, request)
    return planner.plan(learning.informed(setup, past), request)


def account_of(connection: Connection, design: Design, lock: bool) -> Account | None:
    return load_ledger(connection, design.ledger, lock, named_in_body=True) if design.ledger else None


def offered(account: Account | None, design: Design, learned: Terms | None = None) -> Setup:
    """The design under the terms that its ledger offers now."""
    time = now()
    stakes.check_placed_in_time(design, design.starts, time)
    design = stakes.starting_by(design, time)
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
    return learning.with_lessons(setup, learned)
