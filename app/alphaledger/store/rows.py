"""Rows as named tuples, whose fields name the columns to read."""

from typing import Any, Protocol

from sqlalchemy import Select, Table, select


class Shape(Protocol):
    @property
    def _fields(self) -> tuple[str, ...]: ...


def select_shape(shape: Shape, table: Table) -> Select[*tuple[Any, ...]]:
    """A query whose rows fit `shape(*row)`."""
    return select(*(table.c[name] for name in shape._fields))
