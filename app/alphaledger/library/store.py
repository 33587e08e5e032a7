"""Queries on the library's definitions, and on which experiments use them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, func, or_, select, tuple_

from alphaledger.db.queries import page
from alphaledger.db.schema import definition_versions, definitions, experiment_metrics, experiments
from alphaledger.schemas.experiment import Status
from alphaledger.schemas.metrics.library import LATEST_USES, LibraryFilter
from alphaledger.schemas.metrics.metric import Metric

# The library changes one request at a time, since a change to one definition can reach others.
LOCK = "the library"


class VersionRow(NamedTuple):
    name: str
    version: int
    latest: int
    definition: str
    created_at: datetime
    created_by: str | None
    denominator_version: int | None
    denominator_definition: str | None
    minus_version: int | None
    minus_definition: str | None


class UseRow(NamedTuple):
    experiment: str
    version: int
    status: Status
    total: int  # The number of all the definition's uses, of which only the latest are read.


head, v, m, e = definitions.c, definition_versions.c, experiment_metrics.c, experiments.c
_denominator, _minus = definition_versions.alias("divisor"), definition_versions.alias("subtracted")
_VERSIONS = (
    select(v.name, v.version, head.latest, v.definition, v.created_at, v.created_by)
    .add_columns(_denominator.c.version, _denominator.c.definition, _minus.c.version, _minus.c.definition)
    .join_from(definition_versions, definitions, head.name == v.name)
    .outerjoin(
        _denominator,
        and_(_denominator.c.name == v.denominator, _denominator.c.version == v.denominator_version),
    )
    .outerjoin(_minus, and_(_minus.c.name == v.minus, _minus.c.version == v.minus_version))
)


def find(
    connection: Connection, names: Collection[str], numbered: Collection[tuple[str, int]] = ()
) -> list[VersionRow]:
    """Read the latest version of each name and the `numbered` versions, in one statement."""
    wanted = or_(and_(v.name.in_(names), v.version == head.latest), tuple_(v.name, v.version).in_(numbered))
    return [VersionRow(*row) for row in connection.execute(_VERSIONS.where(wanted))]


def built_on(connection: Connection, names: Collection[str]) -> list[VersionRow]:
    query = _VERSIONS.where(v.version == head.latest, or_(v.denominator.in_(names), v.minus.in_(names)))
    return [VersionRow(*row) for row in connection.execute(query)]


def names(connection: Connection) -> Sequence[str]:
    """List the names of the definitions that are not archived."""
    return connection.scalars(select(head.name).where(~head.archived).order_by(head.number)).all()


def listing(connection: Connection, wanted: LibraryFilter) -> tuple[list[str], str | None]:
    words = [head.search.contains(word, autoescape=True) for word in (wanted.q or "").casefold().split()[:20]]
    query = select(head.number, head.name).where(head.archived == wanted.archived, *words)
    rows, cursor = page(connection, query, wanted)
    return [row["name"] for row in rows], cursor


def add_version(
    connection: Connection, name: str, version: int, search: str, archived: bool, **values: Any
) -> None:
    change = definitions.insert() if version == 1 else definitions.update().where(head.name == name)
    connection.execute(change.values(name=name, latest=version, search=search, archived=archived))
    connection.execute(definition_versions.insert(), {"name": name, "version": version, **values})


def set_metrics(connection: Connection, experiment: int, metrics: Sequence[Metric]) -> None:
    connection.execute(experiment_metrics.delete().where(m.experiment == experiment))
    rows = [
        {"experiment": experiment, "name": x.name, "definition": x.use, "version": x.version} for x in metrics
    ]
    if rows:
        connection.execute(experiment_metrics.insert(), rows)


def has_metric(names: Collection[str]) -> ColumnElement[bool]:
    """Match the experiments with a metric that has one of these names, or was copied from one of them."""
    return e.number.in_(select(m.experiment).where(or_(m.name.in_(names), m.definition.in_(names))))


def _using(
    names: Collection[str], ledgers: Collection[str] | None, *columns: Any
) -> Select[*tuple[Any, ...]]:
    query = select(m.definition, *columns).join_from(experiment_metrics, experiments)
    return query.where(m.definition.in_(names), *([] if ledgers is None else [e.ledger.in_(ledgers)]))


def uses(
    connection: Connection, names: Collection[str], ledgers: Collection[str] | None
) -> dict[str, list[UseRow]]:
    """For each definition, list the newest experiments that use it, on these ledgers or on all."""
    place = func.row_number().over(partition_by=m.definition, order_by=e.number.desc()).label("place")
    total = func.count().over(partition_by=m.definition)
    ranked = (
        _using(names, ledgers, e.id, func.max(m.version), e.status, total, place)
        .group_by(m.definition, e.number)
        .subquery()
    )
    found: dict[str, list[UseRow]] = defaultdict(list)
    query = select(ranked).where(ranked.c.place <= LATEST_USES).order_by(ranked.c.place)
    for name, *fields, _ in connection.execute(query):
        found[name].append(UseRow(*fields))
    return found


def running(
    connection: Connection, names: Collection[str], ledgers: Collection[str] | None
) -> dict[str, int]:
    query = _using(names, ledgers, func.count(e.number.distinct())).where(e.status == "running")
    return {row[0]: row[1] for row in connection.execute(query.group_by(m.definition))}


def used_outside(connection: Connection, names: Collection[str], ledgers: Collection[str]) -> str | None:
    """Find one of these definitions that a rehearsal, or an experiment on another ledger, uses."""
    query = _using(names, None).where(or_(e.ledger.is_(None), e.ledger.not_in(ledgers)))
    found: str | None = connection.scalar(query.order_by(m.definition).limit(1))
    return found
