"""Whether the results of an events feed hold all that was acknowledged.

The refresher keeps stating a time up to which they do. Readers compare that with the clock, so they notice
a refresher that is slow and one that is gone alike.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from alphaledger.analysis.decision import worded
from alphaledger.analysis.headline import headline
from alphaledger.errors import Conflict
from alphaledger.schemas.experiment import Experiment, Flag, Gate
from alphaledger.service.context import now
from alphaledger.settings import Settings
from alphaledger.store import refreshes


def oldest_allowed(settings: Settings) -> datetime:
    return now() - timedelta(seconds=settings.refresh_lag_seconds)


def staleness(settings: Settings, current_at: datetime | None, problem: str | None) -> Flag | None:
    """`current_at` is None for an experiment that the service does not refresh."""
    if current_at is None or not (problem or current_at < oldest_allowed(settings)):
        return None
    cause = (
        f"The last refresh failed: {problem}"
        if problem
        else "Refreshing has fallen behind or stopped. If it does not catch up, see the service's log"
    )
    detail = f"The results lack what has come since {current_at:%Y-%m-%d %H:%M:%S} UTC. {cause}"
    return Flag(check="stale_source", detail=detail, blocks=True)


def withheld(gates: dict[str, Gate], flag: Flag) -> dict[str, Gate]:
    """Proven harm still fails."""
    return {
        name: Gate(
            verdict="fail" if gate.verdict == "fail" else "wait",
            launch=False,
            reasons=[*gate.reasons, worded(flag)] if gate.verdict == "fail" else [worded(flag)],
        )
        for name, gate in gates.items()
    }


def flagged(stored: str, flag: Flag) -> str:
    """A view's JSON, as it is shown while it is stale."""
    view = Experiment.model_validate_json(stored)
    view.health, view.gates = [flag, *view.health], withheld(view.gates, flag)
    for outlook in (view.outlook or {}).values():
        if outlook.advice == "ship":
            outlook.advice, outlook.reason = "continue", worded(flag)
    return view.model_copy(update={"headline": headline(view)}).model_dump_json()


def flagged_page(connection: Connection, settings: Settings, views: Sequence[str]) -> Sequence[str]:
    stale = {
        f'{{"id":"{id}",': staleness(settings, row.current_at, row.problem)
        for id, row in refreshes.behind(connection, oldest_allowed(settings)).items()
    }
    if not stale:
        return views
    # An id comes first in a view, and holds no comma.
    return [
        flagged(view, flag) if (flag := stale.get(view[: view.index(",") + 1])) else view for view in views
    ]


def staleness_of(connection: Connection, settings: Settings, experiment: int) -> Flag | None:
    row = refreshes.find(connection, experiment)
    return staleness(settings, row.current_at, row.problem) if row else None


def require_current(connection: Connection, settings: Settings, experiment: int) -> None:
    if flag := staleness_of(connection, settings, experiment):
        raise Conflict(f"{flag.detail}. Until then, the experiment can only be finalized as invalid")
