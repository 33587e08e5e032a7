"""Queries on the features, which copy from each assigned experiment's view what the SDK payload needs."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from alphaledger.assignment.features import Feature
from alphaledger.context import now
from alphaledger.db.schema import features
from alphaledger.schemas.experiment import Experiment

EPOCH = datetime.fromtimestamp(0, UTC)

c = features.c


class Revision(NamedTuple):
    """Identifies the state of all features. No row is ever deleted, so every change adds to `changes`."""

    changes: int
    updated_at: datetime | None

    def date(self, *others: datetime) -> datetime:
        """Return a time that rises with every change, in whatever order replicas commit theirs.

        The SDKs ignore a payload whose date they have seen.
        """
        latest = max(filter(None, [self.updated_at, *others]), default=EPOCH)
        return latest + timedelta(microseconds=self.changes)


def publish(connection: Connection, before: Experiment | None, after: Experiment | None) -> None:
    """Keep the feature in step with a changed view. The caller holds the experiment's lock."""
    old, new = Feature.of(before), Feature.of(after)
    if old == new or not (either := new or old):
        return
    values = {
        "feature": new and new.model_dump_json(),
        "layer": new.assignment.layer if new and new.status == "running" else None,
        "is_holdout": bool(new and new.holdout_of),
        "updated_at": now(),
    }
    changed = features.update().where(c.id == either.id).values(changes=c.changes + 1, **values)
    if not connection.execute(changed).rowcount:
        connection.execute(features.insert().values(id=either.id, changes=1, **values))


def revision(connection: Connection) -> Revision:
    changes, updated_at = connection.execute(select(func.sum(c.changes), func.max(c.updated_at))).one()
    return Revision(int(changes or 0), updated_at)


def listing(connection: Connection, *conditions: ColumnElement[bool]) -> list[Feature]:
    query = select(c.feature).where(c.feature.is_not(None), *conditions).order_by(c.id)
    return [Feature.model_validate_json(text) for text in connection.scalars(query)]


def holdouts(connection: Connection) -> list[Feature]:
    return listing(connection, c.is_holdout)


def others_in_layer(connection: Connection, layer: str, id: str) -> list[Feature]:
    return listing(connection, c.layer == layer, c.id != id)
