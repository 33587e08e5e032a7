"""Show a draft to its reviewer, and record the approval."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from alphaledger.analysis.stakes import GRACE, is_staked
from alphaledger.audit import store as audit_store
from alphaledger.context import Service
from alphaledger.errors import Conflict, Forbidden, Invalid, Moved
from alphaledger.experiments import change_log, register
from alphaledger.experiments.store import rows
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.commit import preview, write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ledgers import service as ledger_service
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.account import Account
from alphaledger.library.service import with_latest_versions
from alphaledger.people.access import Caller
from alphaledger.people.ownership import is_same
from alphaledger.review import rules
from alphaledger.schemas.base import checked
from alphaledger.schemas.design import WEEK, Design
from alphaledger.schemas.ledger import Ledger
from alphaledger.schemas.plan import Plan, PlanRequest
from alphaledger.schemas.review import Review, ReviewSheet
from alphaledger.schemas.token import HOLDS

Assumptions = dict[str, Any]
LOW_POWER = 0.5


def approve(snapshot: Snapshot, etags: Collection[str]) -> Change:
    """Decide on an approval. With `etags`, the draft must be the one that came with one of them."""
    design, review, _ = _under_review(snapshot)
    if objection := _objection(snapshot):
        raise Forbidden(objection)
    digest = rules.digest(design, review.assumptions)
    if etags and digest not in etags:
        raise Moved(f'"{design.id}" has changed since you read it; read it again, and decide on that')
    if review.approved_by:
        return Change()
    approval = {"approved_by": snapshot.caller.name, "approved_at": snapshot.time, "approved_digest": digest}
    return _with_review(snapshot, review.model_copy(update=approval)).preceded_by(
        [LogLine("approve", {}, {})]
    )


def set_assumptions(service: Service, caller: Caller, id: str, assumptions: Assumptions) -> ReviewSheet:
    """Store what a draft's power is worked out from. A change undoes its approval."""
    if unknown := [name for name in assumptions if name in Design.model_fields]:
        raise Invalid("this belongs to the design, which PATCH changes", field=unknown[0])
    design, _, _ = preview(service, caller, id, _under_review)
    request = _plan_request(design, assumptions)
    register.plan(service, caller, request)
    stated = request.model_dump(mode="json", include=set(assumptions), exclude_unset=True, exclude_none=True)
    write(service, caller, id, _assume, stated)
    return sheet(service, caller, id)


def _assume(snapshot: Snapshot, assumptions: Assumptions) -> Change:
    _, review, _ = _under_review(snapshot)
    if review.assumptions == assumptions:
        return Change()
    line = LogLine("plan", *change_log.differing(review.assumptions or {}, assumptions))
    return _with_review(snapshot, Review(assumptions=assumptions)).preceded_by([line])


def amend_ledger(service: Service, caller: Caller, name: str, changes: dict[str, Any]) -> Ledger:
    """Amend a ledger. If review is switched on or off, its drafts follow in the same transaction."""
    caller.reach(name)
    with service.database.transaction():
        with service.database.read() as connection:
            drafts = ledger_store.drafts(connection, name) if "review" in changes else []
        for id in drafts:
            rows.lock(service.database, id)
        ledger = ledger_service.amend(service, caller, name, changes)
        with service.database.read() as connection:
            drafts = [id for id in ledger_store.drafts(connection, name) if id in drafts]
        for id in drafts:
            write(service, caller, id, _follow_ledger, ledger.review)
    return ledger


def _follow_ledger(snapshot: Snapshot, is_on: bool) -> Change:
    if is_on == (snapshot.setup.review is not None):
        return Change()
    return _with_review(snapshot, Review() if is_on else None)


def _with_review(snapshot: Snapshot, review: Review | None) -> Change:
    view = snapshot.view.model_copy(update={"review": review, "updated_at": snapshot.time})
    return Change(view, snapshot.setup.replace(review=review))


def _under_review(snapshot: Snapshot) -> tuple[Design, Review, Account]:
    """Give the design as it would start now, with its review and its ledger."""
    connection, setup = snapshot.connection, snapshot.setup
    if snapshot.record.row.status != "draft":
        raise Conflict(f'"{setup.design.id}" has started, and only a draft is reviewed')
    account = register.account_of(connection, setup.design)
    if not (account and account.review):
        raise Conflict(f'"{setup.design.id}" is not on a ledger with review, so it can start as it is')
    design = with_latest_versions(connection, setup.design)
    return design, rules.current(connection, design, setup.review), account


def _authors(snapshot: Snapshot) -> list[str]:
    log = audit_store.whole_log(snapshot.connection, change_log.subject(snapshot.view.id))
    writers = [entry.by for entry in log if entry.action != "approve"]
    return list(dict.fromkeys(filter(None, [snapshot.view.owner, *writers])))


def _objection(snapshot: Snapshot) -> str | None:
    caller = snapshot.caller
    if "write" not in HOLDS[caller.scope]:
        return 'approving needs the scope "write"'
    # Without single sign-on, tokens stand for people.
    if snapshot.service.settings.oidc_issuer and not caller.is_person:
        return "only a person can approve, and this token belongs to the company; sign in, or use your own"
    if any(is_same(author, caller.name) for author in _authors(snapshot)):
        return f'"{caller.name}" owns this draft or has written to it, so somebody else has to approve it'
    return None


def sheet(service: Service, caller: Caller, id: str) -> ReviewSheet:
    def gather(snapshot: Snapshot) -> tuple[Design, Review, ReviewSheet]:
        design, review, account = _under_review(snapshot)
        return (
            design,
            review,
            ReviewSheet(
                etag=f'"{rules.digest(design, review.assumptions)}"',
                approved_by=review.approved_by,
                authors=_authors(snapshot),
                hypothesis=design.hypothesis,
                stake=design.stake,
                alpha=account.quote(design) if design.has_primary else None,
                power=None,
                plan=[],
                unusual=list(_unusual(snapshot, design)),
                cannot_approve=_objection(snapshot),
            ),
        )

    design, review, found = preview(service, caller, id, gather)
    if review.assumptions is None:
        if design.feeding.analysed:
            found.unusual.append("Its power is unknown, since its authors have given no baseline or effect.")
        return found
    try:
        plan = register.plan(service, caller, _plan_request(design, review.assumptions))
    except Invalid as refusal:
        found.unusual.append(f"Its power is unknown, since its assumptions no longer fit it: {refusal}.")
        return found
    found.plan, found.power = plan.advice, _power(design, plan)
    if found.power is not None and found.power < LOW_POWER:
        found.unusual.append(f"Even if it is right, its plan has only a {found.power:.0%} chance to show it.")
    return found


def _plan_request(design: Design, assumptions: Assumptions) -> PlanRequest:
    return checked(PlanRequest, design.model_dump(mode="json") | assumptions)


def _power(design: Design, plan: Plan) -> float | None:
    """Give the power at the design's own limit, which the planner's recommendation may differ from."""
    if plan.stated:
        return plan.stated.power
    if units := design.max_units or design.planned_units:
        sizes, powers = [each.units for each in plan.curve], [each.power for each in plan.curve]
        return float(np.interp(units, [0, *sizes], [0, *powers]))
    return None


def _unusual(snapshot: Snapshot, design: Design) -> Iterator[str]:
    if not design.hypothesis:
        yield "It states no hypothesis."
    if design.starts and design.starts < snapshot.time - GRACE:
        yield (
            f"It starts in the past, at {design.starts:%Y-%m-%d %H:%M} UTC,"
            " so its authors may have seen some of its data."
        )
    if is_staked(design) and design.stake > 1:
        yield f"Its stake of {design.stake} takes as much from the ledger as {design.stake} experiments do."
    if design.importance != 1:
        yield f"Its importance is {design.importance:g}, so a false win counts that many times."
    if design.follows:
        yield f'It runs "{design.follows}" again.'
    if not design.feeding.analysed:
        yield "Its result is external: the service takes its p-value on trust, and sees no data."
        return
    if not design.has_primary:
        yield "It is a safe rollout, which passes without showing any gain."
    if not (design.duration or design.max_units or design.planned_units):
        yield "It has no planned length."
    if design.usual_min_duration and design.min_duration is not None and design.min_duration < WEEK:
        yield "It may pass before it has run for a whole week."
    if design.exclude:
        yield "It excludes some units by a filter of its own."
    if design.trusted:
        yield "It trusts some days or variants, whose events are then not checked."
