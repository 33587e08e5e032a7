"""Queries on whether each experiment's stored results are current, and on what subscribers were told."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, or_, select, union

from alphaledger.db.schema import announced_holds, experiments, refreshes

e, r, a = experiments.c, refreshes.c, announced_holds.c


class FreshnessRow(NamedTuple):
    """What decides whether an experiment's stored results are current."""

    is_running: bool
    analysis_version: int
    current_at: datetime | None  # As in `refreshes`, if the service refreshes it.
    problem: str | None


FRESHNESS = (e.status == "running", e.analysis_version, r.current_at, r.problem)
_REFRESHED = experiments.outerjoin(refreshes)
_NAMED = e.id == bindparam("id")
_ONE = select(e.number, a.hold, *FRESHNESS).select_from(_REFRESHED.outerjoin(announced_holds)).where(_NAMED)
_VIEW = select(e.view, *FRESHNESS).select_from(_REFRESHED).where(_NAMED)
_LOCK = select(e.view).where(_NAMED).with_for_update(key_share=True, skip_locked=True)
# Neither query reads the rows of `experiments`, which are wide.
_DOUBTFUL = union(
    select(e.number).where(e.status == "running", e.analysis_version < bindparam("version")),
    select(r.experiment).where(or_(r.current_at < bindparam("time"), r.problem.is_not(None))),
)
_IN_DOUBT = select(e.id, *FRESHNESS).select_from(_REFRESHED).where(e.number.in_(_DOUBTFUL))


class HoldRow(NamedTuple):
    number: int
    announced: str | None
    freshness: FreshnessRow


def find(connection: Connection, id: str) -> HoldRow:
    number, hold, *freshness = connection.execute(_ONE, {"id": id}).one()
    return HoldRow(number, hold, FreshnessRow._make(freshness))


def view(connection: Connection, id: str) -> tuple[str, FreshnessRow]:
    """Read the view and its freshness in one statement, so that they belong together."""
    text, *freshness = connection.execute(_VIEW, {"id": id}).one()
    return text, FreshnessRow._make(freshness)


def locked_view(connection: Connection, id: str) -> str | None:
    """Lock the experiment's row and return its view, or None if a commit holds the row."""
    text: str | None = connection.scalar(_LOCK, {"id": id})
    return text


def in_doubt(
    connection: Connection, analysis_version: int, current_before: datetime, ledgers: Collection[str] | None
) -> dict[str, FreshnessRow]:
    """Find the experiments that may be on hold: their analysis is old, or their refresh failed or is late."""
    query = _IN_DOUBT if ledgers is None else _IN_DOUBT.where(e.ledger.in_(ledgers))
    rows = connection.execute(query, {"version": analysis_version, "time": current_before})
    return {id: FreshnessRow._make(freshness) for id, *freshness in rows}


def announced(connection: Connection) -> dict[str, str]:
    """Give the hold that subscribers last heard of, by experiment id."""
    return dict(connection.execute(select(e.id, a.hold).join_from(announced_holds, experiments)).all())


def set_announced(connection: Connection, number: int, hold: str | None) -> None:
    connection.execute(announced_holds.delete().where(a.experiment == number))
    if hold:
        connection.execute(announced_holds.insert(), {"experiment": number, "hold": hold})


def running_briefs(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(e.brief).where(e.status == "running")).all()
