"""Rows of summaries, validated one at a time as they are used.

A validated row takes twenty times the memory of its text, and each error far more. So no more than one row is
held, its sizes are checked before its values, and the first error ends the reading.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from alphaledger.errors import Invalid
from alphaledger.schemas.base import explain
from alphaledger.schemas.data import MOST_COVARIATE_COLUMNS, Bucket, Summary
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import NO_LIMITS
from alphaledger.tables.formats.json_rows import array_pieces

Row = TypeVar("Row", bound=Summary)
LONGEST_LIST = MOST_COVARIATE_COLUMNS + 2
"""The most means that a summary may have, and the longest side of its covariance."""
_BUCKETS = TypeAdapter(list[Bucket])
_BUCKETS_AT_ONCE = 200


class SummaryRows(Generic[Row]):
    def __init__(self, model: type[Row], pieces: Callable[[], Iterator[list[dict[str, Any]]]]) -> None:
        self._model, self._pieces = model, pieces
        self._count: int | None = None

    def __iter__(self) -> Iterator[Row]:
        count = 0
        for piece in self._pieces():
            for fields in piece:
                count += 1
                yield _validated(self._model, fields, count)
        self._count = count

    def __bool__(self) -> bool:
        return any(self._pieces())

    def __len__(self) -> int:
        return sum(map(len, self._pieces())) if self._count is None else self._count


def json_summaries(model: type[Row], array: bytes) -> SummaryRows[Row]:
    return SummaryRows(
        model, lambda: (piece.rows for piece in array_pieces(io.BytesIO(array), Reading([], NO_LIMITS)))
    )


def _validated(model: type[Row], fields: dict[str, Any], row: int) -> Row:
    for name in "means", "covariance", "covariates", "segment":
        if _too_long(fields.get(name)):
            raise Invalid("it holds more than a metric has values", field=name, row=row)
    done = 0
    try:
        fields = _truncated(fields)
        if isinstance(given := fields.get("histogram"), list):
            buckets: list[Bucket] = []
            for done in range(0, len(given), _BUCKETS_AT_ONCE):
                buckets += _BUCKETS.validate_python(
                    list(map(_truncated, given[done : done + _BUCKETS_AT_ONCE]))
                )
            fields = fields | {"histogram": buckets}
        return model.model_validate(fields)
    except ValidationError as failure:
        error = failure.errors()[0]
        column, *inner = error["loc"]
        if isinstance(bucket := column, int):
            column, inner = "histogram", [done + bucket, *inner]
        detail = explain([{**error, "loc": [column, *inner] if inner else ()}])
        raise Invalid(str(detail), field=str(column), row=row) from None


def _too_long(value: object) -> bool:
    return isinstance(value, list | dict) and (
        len(value) > LONGEST_LIST
        or any(isinstance(inner, list) and len(inner) > LONGEST_LIST for inner in value)
    )


def _truncated(fields: Any) -> Any:
    """Drop most unknown keys of a huge object. It is still refused, without an error for each key."""
    if isinstance(fields, dict) and len(fields) > LONGEST_LIST:
        known = Summary.model_fields.keys() | Bucket.model_fields.keys()
        return {
            key: value for at, (key, value) in enumerate(fields.items()) if at < LONGEST_LIST or key in known
        }
    return fields
