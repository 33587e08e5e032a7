"""A metric's definition as the service pins it: equal for harmless respellings, and free of secrets."""

import json
import posixpath
import re
from hashlib import sha256
from pathlib import Path
from typing import Any

import sqlglot
from pydantic_core import to_jsonable_python
from sqlglot import TokenType

from alphaledger.schemas.changes import SOURCE_CHECKS
from alphaledger.schemas.duration import written
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.definitions import Relation
from alphaledger.warehouse.join.scope import Scope

LONGEST_PART = 1000


def definition(metric: Metric, scope: Scope, engine: Engine) -> dict[str, str]:
    """Return the fields to pin, by their path in a source. Phases and segments may be added later."""
    sections = {"assignments": _relation(scope.assignments, engine) | {"variant": scope.assignments.variant}}
    if cluster := scope.design.columns.cluster:
        sections["assignments"]["cluster"] = scope.columns[cluster].value or cluster
    for name in filter(None, [*metric.slots, *metric.regressors]):
        sections[f"metrics.{name[:150]}"] = _column(name, scope, engine)
    trusted = sorted((name, sorted(each.trusted)) for name, each in scope.columns.items() if each.trusted)
    checks = {SOURCE_CHECKS: _digest(json.dumps([written(scope.lateness), trusted]))}
    if len(metric.regressors) > 4:  # So many would have more parts than the service takes.
        listed = [sections.pop(f"metrics.{name[:150]}", None) for name in metric.regressors]
        sections["metrics"] = {"covariates": json.dumps(listed)}
    return checks | {
        f"{section}.{field}": text if len(text) <= LONGEST_PART else _digest(text)
        for section, fields in sections.items()
        for field, text in fields.items()
        if text
    }


def _column(name: str, scope: Scope, engine: Engine) -> dict[str, str | None]:
    column = scope.columns[name]
    steps = [_relation(scope.columns[step], engine) for step in column.after]
    fields = _relation(column, engine) | {
        "value": column.value if column.has_events else column.value or name,
        "aggregate": column.aggregate,
        "window": written(column.window) if column.window else None,
        "delay": written(column.delay) if column.delay else None,
        "after": json.dumps(steps) if steps else None,
        "before": written(column.before) if column.before else None,
    }
    # The fields above are hashed into stored pins even when they are empty; these count only where set.
    further = {
        "once_per": column.once_per,
        "at_least": column.at_least and str(column.at_least),
        "minus": column.minus and json.dumps(_column(column.minus, scope, engine)),
    }
    return fields | {field: text for field, text in further.items() if text}


def _relation(relation: Relation, engine: Engine) -> dict[str, str | None]:
    where: dict[str, Any] = {}
    for name, test in sorted(relation.conditions, key=lambda condition: condition[0]):
        part = to_jsonable_python(test, exclude_none=True)
        where[name] = [where[name], part] if name in where else part
    return {
        "table": relation.table and _table(relation.table, engine.folder),
        "query": relation.query and _query(relation.query, engine),
        "where": json.dumps(where, ensure_ascii=False) if where else None,
        "unit": relation.unit,
        "time": relation.time,
    }


def _table(name: str, folder: Path) -> str:
    if "://" in name:
        # A URL carries its credentials before the host or after the path.
        return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", name)
    path, home = Path(posixpath.normpath(name)), posixpath.normpath(folder.absolute())
    return (path.relative_to(home) if path.is_relative_to(home) else path).as_posix()


def _query(query: str, engine: Engine) -> str:
    """Hash a query, since it may hold a secret. Spacing, comments and the case of bare words are ignored."""
    words = [
        [token.token_type == TokenType.IDENTIFIER, token.text]
        if token.token_type == TokenType.IDENTIFIER or token.token_type.name.endswith("STRING")
        else " ".join(token.text.lower().split())
        for token in sqlglot.tokenize(query, read=engine.backend.dialect)
        if token.token_type != TokenType.SEMICOLON
    ]
    return _digest(json.dumps(words))


def _digest(text: str) -> str:
    return f"sha256:{sha256(text.encode()).hexdigest()[:16]}"
