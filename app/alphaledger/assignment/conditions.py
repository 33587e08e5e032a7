"""Translate a filter, as in `where`, into a condition that the SDKs evaluate."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from alphaledger.schemas.metrics.counting import Comparison, PropertyTest, alternatives

Json = dict[str, Any]


def condition(where: Mapping[str, Any]) -> Json:
    found: Json = {}
    for name, test in where.items():
        if filters := alternatives(test):
            found["$or"] = [condition(each) for each in filters]
        else:
            found[name] = _operators(test)
    return found


def _operators(test: PropertyTest) -> Json:
    if not isinstance(test, Comparison):
        return {"$in": in_every_type(test)}
    found: Json = {f"${word}": limit for word, limit in test.limits.items()}
    if test.none_of:
        found["$nin"] = in_every_type(test.none_of)
    if test.contains:
        found["$regexi"] = "|".join(map(re.escape, test.contains))
    return found


def in_every_type(texts: Iterable[str]) -> list[Any]:
    """List each text with the number, boolean or null that it may stand for, since the SDKs compare types."""
    values: list[Any] = []
    for text in texts:
        values += [text] if text else [text, None]
        with suppress(ValueError, OverflowError, RecursionError):
            value = json.loads(text)
            # JavaScript would round a larger number, and then match its neighbours too.
            if isinstance(value, int | float) and math.isfinite(value) and abs(value) < 2**53:
                values.append(value)
    return values
