"""Queries on how far each experiment's results have followed its events."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, or_, select

from alphaledger.context import now
from alphaledger.db.queries import upsert
from alphaledger.db.schema import batches, event_log, experiments, refreshers, refreshes, refusals
from alphaledger.schemas.kinds import FEEDS

FORGOTTEN_AFTER = timedelta(days=7)
"""A refresher that has been away for longer starts with an empty mirror."""


class RefreshRow(NamedTuple):
    experiment: int
    through: int
    current_at: datetime
    asked: int
    answered: int
    problem: str | None
    loaded: int | None = None


class FollowedRow(NamedTuple):
    """A running experiment that has had an exposure."""

    refresh: RefreshRow
    id: str
    setup: str
    history: int


class Lag(NamedTuple):
    experiment: str
    seconds: float  # Its results hold all that was acknowledged until so long ago.
    failed: bool


c, e, r = refreshes.c, experiments.c, refreshers.c
IS_FED = or_(*(e.setup.contains(f'"feed":"{name}"') for name, feed in FEEDS.items() if feed.joins))
_RUNNING = select(refreshes).join(experiments).where(e.status == "running")
_PULSE = select(select(event_log.c.last).scalar_subquery(), _RUNNING.where(c.asked > c.answered).exists())
_ANY = _RUNNING.limit(1)
_ENDED = select(e.number).where(e.number == c.experiment, e.status != "running").exists()


def begin(connection: Connection, experiment: int, time: datetime) -> None:
    row = RefreshRow(experiment, 0, time, 0, 0, None)
    connection.execute(upsert(connection, refreshes).values(row._asdict()).on_conflict_do_nothing())


def find(connection: Connection, experiment: int) -> RefreshRow | None:
    """Return None before the experiment's first exposure, and once it is finalized."""
    row = connection.execute(_RUNNING.where(c.experiment == experiment)).first()
    return RefreshRow(*row) if row else None


def followed(connection: Connection) -> list[FollowedRow]:
    rows = connection.execute(_RUNNING.add_columns(e.id, e.setup, e.history).order_by(c.experiment))
    return [FollowedRow(RefreshRow(*row[:-3]), *row[-3:]) for row in rows]


def lags(connection: Connection) -> list[Lag]:
    rows = connection.execute(_RUNNING.with_only_columns(e.id, c.current_at, c.problem).order_by(e.id))
    return [Lag(id, max(0, (now() - time).total_seconds()), bool(problem)) for id, time, problem in rows]


def any_followed(connection: Connection) -> bool:
    return connection.execute(_ANY).first() is not None


def pulse(connection: Connection) -> tuple[int | None, bool]:
    """Return the log's last position, and whether a caller waits for a refresh."""
    last, is_asked = connection.execute(_PULSE).one()
    return last, is_asked


def ask(connection: Connection, experiment: int) -> int | None:
    """Ask for a refresh, and return the number that `answered` will reach once it is done."""
    query = refreshes.update().where(c.experiment == experiment).values(asked=c.asked + 1)
    asked: int | None = connection.scalar(query.returning(c.asked))
    return asked


def note_loaded(connection: Connection, experiment: int) -> None:
    """Record that the rows so far are a complete load, so that the experiment does not wait for more."""
    last = select(event_log.c.last).scalar_subquery()
    connection.execute(refreshes.update().where(c.experiment == experiment).values(loaded=last))


def record(connection: Connection, row: RefreshRow) -> None:
    values = {name: getattr(row, name) for name in ("through", "current_at", "answered", "problem")}
    connection.execute(refreshes.update().where(c.experiment == row.experiment).values(values))


def note_problem(connection: Connection, row: RefreshRow, problem: str) -> None:
    """Say why the results are not current, unless they have been refreshed since `row` was read."""
    unchanged = c.experiment == row.experiment, c.current_at == row.current_at
    connection.execute(refreshes.update().where(*unchanged).values(problem=problem))


def confirm(connection: Connection, numbers: Collection[int], through: int, time: datetime) -> None:
    """Record that nothing up to this position has changed these experiments' results."""
    wanted = c.experiment.in_(numbers), c.through <= through, c.problem.is_(None)
    connection.execute(refreshes.update().where(*wanted).values(through=through, current_at=time))


def drop_batch(connection: Connection, experiment: int, batch: int) -> None:
    """Delete the latest refresh, which another is about to replace."""
    connection.execute(batches.delete().where(batches.c.experiment == experiment, batches.c.number == batch))


def any_finalized(connection: Connection) -> bool:
    return connection.execute(select(c.experiment).where(_ENDED).limit(1)).first() is not None


def forget_finalized(connection: Connection) -> None:
    connection.execute(refreshes.delete().where(_ENDED))


def fed(connection: Connection) -> dict[int, str]:
    """Return the setup of each running experiment that takes exposures, by number."""
    query = select(e.number, e.setup).where(e.status == "running", IS_FED).order_by(e.number)
    return dict(connection.execute(query).all())


def refusal_count(connection: Connection) -> object:
    """Return a value that changes whenever rows are refused."""
    return connection.execute(select(func.sum(refusals.c["count"]), func.max(refusals.c.last_received))).one()


def alive(connection: Connection, time: datetime) -> Sequence[str]:
    return connection.scalars(select(r.name).where(r.alive_until > time)).all()


def renew(connection: Connection, name: str, until: datetime) -> None:
    insert = upsert(connection, refreshers).values(name=name, position=0, alive_until=until)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"alive_until": until}))
    connection.execute(refreshers.delete().where(r.alive_until < until - FORGOTTEN_AFTER))


def position_of(connection: Connection, name: str) -> int:
    return connection.scalar(select(r.position).where(r.name == name)) or 0


def note_position(connection: Connection, name: str, position: int, time: datetime) -> None:
    """Record how far a refresher is about to read. A backup from before then holds a lower position."""
    insert = upsert(connection, refreshers).values(name=name, position=position, alive_until=time)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"position": position}))
