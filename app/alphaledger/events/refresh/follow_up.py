"""Decide when to follow up an experiment's primaries, and find the experiments that ran beside it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

import ibis
from sqlalchemy import Connection, select

from alphaledger.analysis.programme.outcomes import decode
from alphaledger.context import Service
from alphaledger.db.schema import experiments, outcomes
from alphaledger.events.refresh import store
from alphaledger.events.refresh.engine import MirrorEngine
from alphaledger.events.refresh.sources import Source, literal
from alphaledger.experiments import records
from alphaledger.schemas.follow_up import FollowUp
from alphaledger.schemas.restatement import Restatement
from alphaledger.warehouse.join.follow_up import Neighbour, attach, follow_up, is_promising
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join

KEPT_FOR, KEPT_UNTIL_GROWTH = timedelta(hours=1), 1.2
_EXPOSURES = ibis.table(
    {"neighbour": "int32", "unit": "int32", "variant": "string", "time": "timestamp(6)"}, "neighbours"
)


def neighbours(connection: Connection, number: int, since: datetime) -> dict[int, Neighbour]:
    """Return, by number, the other experiments on the events feed that have run at some time since then."""
    e = experiments.c
    query = select(e.number, e.setup, e.finalized_at, outcomes.c.summary).outerjoin_from(
        experiments, outcomes
    )
    overlaps = (e.status == "running") | (e.finalized_at > since)
    found = {}
    for other, setup, ended, summary in connection.execute(
        query.where(store.IS_FED, overlaps, e.number != number)
    ):
        design, shipped = records.parsed_setup(setup).design, summary and decode(summary).shipped
        found[other] = Neighbour(design.id, design.ledger, tuple(design.variants), shipped, ended)
    return found


def ended_neighbours(connection: Connection, number: int, since: datetime) -> list[Source]:
    """List the exposures that the mirror would otherwise drop, since their experiments are over."""
    return [
        Source(other) for other, each in sorted(neighbours(connection, number, since).items()) if each.ended
    ]


@dataclass
class FollowUps:
    """The latest follow-up of one experiment. It reads all of its units, so it is kept for a while."""

    request: object  # It changes whenever somebody asks for a refresh.
    _found: dict[str, FollowUp] = field(default_factory=dict)
    _others: dict[int, Neighbour] = field(default_factory=dict)
    _expires: datetime | None = None
    _units: int = 0

    def add(
        self, service: Service, scope: Scope, engine: MirrorEngine, restatement: Restatement, request: object
    ) -> None:
        """Add it to the restatement. A pass never rests on an old one, or on one of far fewer units."""
        tables = engine.tables
        if request != self.request or is_promising(scope, restatement):
            with service.database.read() as connection:
                others = neighbours(connection, tables.number, tables.first_exposure)
            others = {other: each for other, each in others.items() if tables.state.serving(Source(other))}
            is_fresh = self._expires is not None and tables.time < self._expires
            units = sum(row.n for row in restatement.rows if not (row.open or row.segment))
            is_fresh &= units <= KEPT_UNTIL_GROWTH * self._units
            if not is_fresh or (request, others) != (self.request, self._others):
                _show_exposures(engine, list(others))
                self._found = follow_up(Join(scope, engine), restatement, list(others.values()), _EXPOSURES)
                self.request, self._others, self._expires = request, others, tables.time + KEPT_FOR
                self._units = units
        attach(restatement, self._found)

    def awaits(self, ended: list[Source]) -> bool:
        """Say whether a neighbour that it took to be running has ended, and so may have shipped."""
        return any(Source(number) in ended for number, each in self._others.items() if not each.ended)

    def expire(self) -> None:
        self._expires = None


def _show_exposures(engine: MirrorEngine, numbers: list[int]) -> None:
    firsts = [
        f"SELECT {at} AS neighbour, unit, arg_min(variant, time) AS variant, min(time) AS time"
        f" FROM {Source(number).table} WHERE time <= {literal(engine.tables.time)} GROUP BY unit"
        for at, number in enumerate(numbers)
    ]
    if firsts:
        engine.cursor.execute(f"CREATE OR REPLACE TEMP VIEW neighbours AS {' UNION ALL '.join(firsts)}")
