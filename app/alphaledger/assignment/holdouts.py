"""Keep a holdout from taking users out of a running test.

They would get the control while they still count in their treatment, which hides a part of its harm.
"""

from collections.abc import Iterable

from alphaledger.assignment import store
from alphaledger.errors import Conflict
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import rows
from alphaledger.experiments.write.snapshot import BaseSnapshot
from alphaledger.schemas.design import Design


def check_start(snapshot: BaseSnapshot, design: Design) -> None:
    """Check an assigned experiment that starts, whether it is a holdout or a test that one lists."""
    if design.holdout_of is not None:
        return check_takes_nobody_out(snapshot, design, design.holdout_of)
    starts = max(design.starts or snapshot.time, snapshot.time)
    for holdout in store.holdouts(snapshot.connection):
        is_listed = design.id in (holdout.holdout_of or ()) and holdout.ledger == design.ledger
        if is_listed and holdout.status == "running" and holdout.starts and holdout.starts > starts:
            raise _refusal(holdout.id, design.id)


def check_change(snapshot: BaseSnapshot, old: Design, design: Design) -> None:
    """Check the tests that a change adds to a holdout, or all of them if it may hold back other users."""
    before, after = old.assignment, design.assignment
    assert before
    assert after
    grows = after.traffic > before.traffic or after.audience != before.audience or design.starts != old.starts
    unchanged = () if grows else old.holdout_of or ()
    check_takes_nobody_out(snapshot, design, (id for id in design.holdout_of or () if id not in unchanged))


def check_takes_nobody_out(snapshot: BaseSnapshot, holdout: Design, ids: Iterable[str]) -> None:
    """Refuse to begin holding users back from a test that has some, or may have by the holdout's start."""
    starts = holdout.starts or snapshot.time
    for id in ids:
        row = rows.find(snapshot.connection, id)
        if row and row.status == "running" and row.ledger == holdout.ledger:
            test = StoredExperiment(row).view
            starts_earlier = max(test.starts or snapshot.time, snapshot.time) < starts
            if test.assignment and test.holdout_of is None and (test.units or starts_earlier):
                raise _refusal(holdout.id, id)


def _refusal(holdout: str, test: str) -> Conflict:
    return Conflict(
        f'the holdout "{holdout}" would take users out of "{test}" while it runs, which could hide harm.'
        f' Leave "{test}" out of its "holdout_of" until that is finalized'
    )
