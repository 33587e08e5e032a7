"""Register an experiment, or plan one without drawing."""

import json
from dataclasses import asdict

from sqlalchemy import Connection, exc

from alphaledger.analysis import planner
from alphaledger.analysis.look import ANALYSIS_VERSION, State
from alphaledger.analysis.packing import pack_state
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.view import opening_view
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment, Phase
from alphaledger.schemas.plan import Plan, PlanRequest
from alphaledger.service import learning
from alphaledger.service.access import Caller
from alphaledger.service.account import REQUESTED, Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.library import resolved
from alphaledger.service.records import StoredExperiment, view_columns
from alphaledger.settings import Settings
from alphaledger.store import experiments, library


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
    learned = _learned(service, design)
    try:
        return _register(service, caller, design, learned)
    except exc.IntegrityError:  # A request under another ledger's lock has just taken the id.
        return _register(service, caller, design, learned)


def _learned(service: Service, design: Design) -> Terms | None:
    """What the ledger's history teaches a new design. It is fitted now, before any lock is taken."""
    with service.database.read() as connection:
        if not (past := learning.latest(connection, design)) or experiments.head(connection, design.id):
            return None
        check_size(service.settings, design)
        setup = _setup(_account(connection, design, lock=False), resolved(connection, design))
    return learning.informed(setup, past).terms


def _register(
    service: Service, caller: Caller, design: Design, learned: Terms | None
) -> tuple[Experiment, bool]:
    with service.database.write() as connection:
        account = _account(connection, design, lock=True)
        if row := experiments.find(connection, design.id):
            if not caller.reaches(row.ledger):
                raise Conflict(f'the id "{design.id}" is taken; choose a new one')
            record = StoredExperiment(row)
            if changed := differences(resolved(connection, design, record.setup.design), record.setup.design):
                raise Conflict(
                    f'"{design.id}" is registered with another design ({", ".join(changed)} differ);'
                    " correct it with PATCH, or choose a new id"
                )
            return record.view, False
        check_size(service.settings, design)
        design = resolved(connection, design)
        setup, draw = learning.with_lessons(_setup(account, design), learned), None
        if account and design.has_primary:
            requested = {name: getattr(design, name) for name in REQUESTED}
            draw = account.post(connection, "register", design.id, None, **requested)
        view = opening_view(setup, now())
        number = experiments.add(
            connection,
            id=design.id,
            ledger=design.ledger,
            setup=setup.model_dump_json(),
            draw=draw and json.dumps(asdict(draw)),
            batches=0,
            state=pack_state(State.start(setup)),
            analysis_version=ANALYSIS_VERSION,
            **view_columns(view),
        )
        library.set_metrics(connection, number, design.metrics)
        if design.tags:
            experiments.set_tags(connection, number, design.tags)
        return view, True


def plan(service: Service, caller: Caller, request: PlanRequest) -> Plan:
    caller.reach(request.ledger)
    check_size(service.settings, request)
    with service.database.read() as connection:
        request = resolved(connection, request)
        setup = _setup(_account(connection, request, lock=False), request)
        past = learning.latest(connection, request)
    return planner.plan(learning.informed(setup, past), request)


def _account(connection: Connection, design: Design, lock: bool) -> Account | None:
    return load_ledger(connection, design.ledger, lock, named_in_body=True) if design.ledger else None


def _setup(account: Account | None, design: Design) -> Setup:
    """The design under the terms that its ledger offers now."""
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
    return setup
