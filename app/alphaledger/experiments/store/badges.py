"""Queries that list, filter and count experiments, by the columns that are copied from their views."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select, true

from alphaledger.db.queries import Texts, text_page
from alphaledger.db.schema import experiments, tags
from alphaledger.library.store import has_metric
from alphaledger.people.access import Caller
from alphaledger.schemas.filters import ExperimentFilter

c = experiments.c


def packed(names: Iterable[str]) -> str:
    """Join badge names with a space on both sides of each, so that a search matches only whole names."""
    return f" {' '.join(names)} "


def has_any(names: Collection[str]) -> ColumnElement[bool]:
    # The subquery reads the index alone. The rows themselves are wide.
    inner = experiments.alias("badged").c
    wanted = or_(*(inner.badges.contains(packed([name]), autoescape=True) for name in names))
    return c.number.in_(select(inner.number).where(wanted))


def listing(
    connection: Connection, wanted: ExperimentFilter, caller: Caller, held: Mapping[str, bool]
) -> Texts:
    """Give a page of the experiments that match a filter, among those that the caller reaches.

    The stored badges of an experiment on hold are not those that readers see. So `held` says, by id,
    whether each such experiment matches the filters `badge` and `due`.
    """
    conditions: list[ColumnElement[bool]] = [
        c[name].in_(values)
        for name in ("status", "decision", "ledger", "team", "owner")
        if (values := getattr(wanted, name))
    ]
    conditions.append(_is_in_state(wanted, held))
    if wanted.draft is not None:
        conditions.append(c.status == "draft" if wanted.draft else c.status != "draft")
    if caller.ledgers is not None:
        conditions.append(c.ledger.in_(caller.ledgers))
    if wanted.mine:
        conditions.append(func.lower(c.owner) == func.lower(caller.name))
    if wanted.finalized_from:
        conditions.append(c.finalized_at >= wanted.finalized_from)
    if wanted.finalized_to:
        conditions.append(c.finalized_at <= wanted.finalized_to)
    if wanted.metric:
        conditions.append(has_metric(wanted.metric))
    if wanted.tag:
        conditions.append(c.number.in_(select(tags.c.experiment).where(tags.c.tag.in_(wanted.tag))))
    if wanted.q:
        conditions.append(or_(*map(_has_words, wanted.q)))
    return text_page(connection, c.brief if wanted.brief else c.view, conditions, wanted, newest_first=True)


def _has_words(text: str) -> ColumnElement[bool]:
    return and_(true(), *(c.search.contains(word, autoescape=True) for word in text.casefold().split()[:20]))


def _is_in_state(wanted: ExperimentFilter, held: Mapping[str, bool]) -> ColumnElement[bool]:
    stored = and_(
        has_any(wanted.badge) if wanted.badge else true(),
        true() if wanted.due is None else c.due == wanted.due,
    )
    if not held:
        return stored
    return or_(and_(stored, c.id.not_in(held)), c.id.in_([id for id, matches in held.items() if matches]))


def counts(
    connection: Connection, ledgers: Collection[str] | None, ids: Collection[str] | None = None
) -> Counter[tuple[str, ...]]:
    """Count the experiments with each combination of stored badges, among these ids or among all."""
    query = select(c.badges, func.count()).group_by(c.badges)
    if ledgers is not None:
        query = query.where(c.ledger.in_(ledgers))
    rows = connection.execute(query if ids is None else query.where(c.id.in_(ids)))
    return Counter({tuple(badges.split()): count for badges, count in rows})


def latest_wins(connection: Connection, ledger: str, limit: int) -> Sequence[str]:
    latest = select(c.number).where(c.ledger == ledger, has_any(["win"]))
    order = c.finalized_at.desc(), c.number.desc()
    numbers = connection.scalars(latest.order_by(*order).limit(limit)).all()
    return connection.scalars(select(c.brief).where(c.number.in_(numbers)).order_by(*order)).all()
