"""Queries on people and groups."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from alphaledger.db.queries import page, select_shape, shaped_page, upsert
from alphaledger.db.schema import groups, people
from alphaledger.schemas.base import Paging
from alphaledger.schemas.people import Group, PersonScope, Rights


class PersonRow(NamedTuple):
    number: int
    name: str
    issuer: str | None
    subject: str | None
    full_name: str | None
    groups: str
    granted: str | None
    removed: bool
    scope: PersonScope | None
    ledgers: str | None
    teams: str
    signed_in_at: datetime | None


p, g = people.c, groups.c
_PEOPLE = select_shape(PersonRow, people)


def _first(connection: Connection, *conditions: ColumnElement[bool]) -> PersonRow | None:
    row = connection.execute(_PEOPLE.where(*conditions)).first()
    return PersonRow(*row) if row else None


def find(connection: Connection, name: str) -> PersonRow | None:
    """Find a person by name. An email address may be written in any case."""
    return _first(connection, p.name.in_([name, name.lower()]))


def by_identity(connection: Connection, issuer: str, subject: str) -> PersonRow | None:
    return _first(connection, p.issuer == issuer, p.subject == subject)


def everybody(connection: Connection) -> list[PersonRow]:
    return [PersonRow(*row) for row in connection.execute(_PEOPLE)]


def listing(connection: Connection, paging: Paging) -> tuple[list[PersonRow], str | None]:
    return shaped_page(connection, _PEOPLE, PersonRow, paging)


def add(connection: Connection, name: str) -> PersonRow:
    insert = people.insert().values(name=name, groups="[]", teams="[]", removed=False)
    return PersonRow(*connection.execute(insert.returning(*_PEOPLE.selected_columns)).one())


def save(connection: Connection, row: PersonRow) -> None:
    connection.execute(people.update().where(p.number == row.number), row._asdict())


def rights_by_group(connection: Connection) -> dict[str, Rights]:
    rows = connection.execute(select(g.name, g.granted))
    return {name: Rights.model_validate_json(granted) for name, granted in rows}


def group_listing(connection: Connection, paging: Paging) -> tuple[list[Group], str | None]:
    rows, cursor = page(connection, select(groups), paging)
    return list(map(_group, rows)), cursor


def _group(row: Mapping[Any, Any]) -> Group:
    return Group(name=row["name"], **dict(Rights.model_validate_json(row["granted"])))


def put_group(connection: Connection, name: str, rights: Rights) -> None:
    granted = {"granted": rights.model_dump_json()}
    insert = upsert(connection, groups).values(name=name, **granted)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=granted))


def remove_group(connection: Connection, name: str) -> None:
    connection.execute(groups.delete().where(g.name == name))
