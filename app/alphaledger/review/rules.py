"""What review asks of a registration, a start and an edit.

An approval holds for one design, which it names by a digest. So any edit that matters undoes it, and so
does a new version of a library definition, which the draft would take when it starts.
"""

import json
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection

from alphaledger.assignment.serving import FIXED_BY_RESULTS
from alphaledger.errors import Conflict, Forbidden, Invalid
from alphaledger.experiments.patching import give_the_same_results
from alphaledger.experiments.write.snapshot import BaseSnapshot, Snapshot
from alphaledger.ledgers.account import Account
from alphaledger.ledgers.service import load_ledger
from alphaledger.library.service import with_latest_versions
from alphaledger.people import directory_store
from alphaledger.schemas.design import Design
from alphaledger.schemas.review import Review

UNREVIEWED = {"draft", "description", "owner", "tags"}
# After the start, an owner can still fix how data arrives, but not the question that was approved.
QUESTION = (
    "hypothesis",
    "variants",
    "feed",
    "method",
    "starts",
    "duration",
    "min_duration",
    "planned_units",
    "max_units",
    "exclude",
)


def digest(design: Design, assumptions: dict[str, Any] | None) -> str:
    stated = design.model_dump(mode="json", exclude=UNREVIEWED, exclude_defaults=True)
    return sha256(json.dumps([stated, assumptions], sort_keys=True).encode()).hexdigest()[:32]


def current(connection: Connection, draft: Design, stored: Review | None) -> Review:
    """Give a draft's review, without an approval that was for another design."""
    if stored is None:
        return Review()
    if stored.approved_by and stored.approved_digest == digest(
        with_latest_versions(connection, draft), stored.assumptions
    ):
        return stored
    return Review(assumptions=stored.assumptions)


def for_opening(snapshot: BaseSnapshot, design: Design, account: Account | None) -> Review | None:
    """Give the review of a design that is being registered, edited as a draft, or started."""
    if not (account and account.review):
        return None
    old = snapshot.setup if isinstance(snapshot, Snapshot) else None
    if old is None or old.review is None or old.design.owner != design.owner:
        _check_owner(snapshot, design)
    review = current(snapshot.connection, design, old.review if old else None)
    if design.draft or review.approved_by:
        return review
    rule = f'on the ledger "{account.name}", a second person approves an experiment before it starts'
    if old is None:
        step = 'register it with "draft": true'
    elif old.review and old.review.approved_by:
        step = "a metric has changed in the library since its approval, so it needs another"
    else:
        step = f"they can do that on its page, or with `alphaledger approve {design.id}`"
    raise Conflict(f"{rule}; {step}", code="needs_approval")


def check_amendment(snapshot: Snapshot, design: Design) -> None:
    """Check a change to an experiment that has started."""
    old, caller = snapshot.setup.design, snapshot.caller
    is_approved = snapshot.setup.review is not None
    if not (old.ledger and (is_approved or design.owner != old.owner)):
        return
    if not load_ledger(snapshot.connection, old.ledger).review:
        return
    if design.owner != old.owner:
        _check_owner(snapshot, design)
    changed = [field for field in QUESTION if getattr(design, field) != getattr(old, field)]
    if (before := old.assignment) and (after := design.assignment):
        changed += [field for field in FIXED_BY_RESULTS if getattr(after, field) != getattr(before, field)]
    guarded = {metric.name for metric in old.metrics if metric.role == "guardrail"}
    new, was = (
        [metric for metric in each.metrics if metric.role == "primary" or metric.name in guarded]
        for each in (design, old)
    )
    if not give_the_same_results(new, was):
        changed.append("a primary metric or a guardrail")
    if changed and is_approved and caller.scope != "admin":
        raise Forbidden(
            f"it was approved as it is, so only an admin can change {', '.join(changed)} now."
            " Or finalize it as invalid, and have a new draft reviewed"
        )


def _check_owner(snapshot: BaseSnapshot, design: Design) -> None:
    """Keep a person from locking themselves out with a slip in the owner's name."""
    if not snapshot.caller.is_person:
        return
    person = directory_store.find(snapshot.connection, design.owner) if design.owner else None
    if person is None or person.scope not in ("write", "admin"):
        raise Invalid(
            f'on a ledger with review, name somebody who may write here, such as "{snapshot.caller.name}"',
            field="owner",
        )
