"""Rows as named tuples, whose fields name the columns to read."""

from typing import Any, NamedTuple

from sqlalchemy import Select, Table, select


def select_shape(shape: type[NamedTuple], table: Table) -> Select[*tuple[Any, ...]]:
    """A query whose rows fit `shape(*row)`."""
    return select(*(table.c[name] for name in shape._fields))
