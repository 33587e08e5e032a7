"""The one way from an experiment's stored view to what readers and subscribers are shown.

A stored view is what the analysis found. While it may be out of date, the experiment is on hold: nothing
passes, and only proven harm fails. Holds are worked out when the view is read, so readers notice a refresher
that is slow or gone. Without a hold, the stored JSON can be served as it is.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import Connection

from alphaledger.analysis.decision import describe_flag, override_reasons
from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.context import now
from alphaledger.errors import Conflict
from alphaledger.experiments.store import holds
from alphaledger.experiments.store.holds import FreshnessRow
from alphaledger.reporting.headline import headline
from alphaledger.schemas.experiment import Experiment, Flag, Gate
from alphaledger.settings import Settings


class Hold(BaseModel, frozen=True):
    """Why an experiment can't pass for now. It has a flag if somebody may have to act."""

    reason: str
    flag: Flag | None = None


OUTDATED = Hold(reason="it is being analysed again, after an upgrade")


def present(view: Experiment, hold: Hold | None) -> Experiment:
    """Return the view as it is shown under this hold. The stored view is left as it is."""
    if hold is None:
        return view
    gates = {}
    for name, gate in view.gates.items():
        if gate.verdict == "fail":
            gates[name] = Gate(verdict="fail", launch=False, reasons=[*gate.reasons, hold.reason])
        else:
            reasons = [hold.reason, *override_reasons(view.health)]
            gates[name] = Gate(verdict="wait", launch=False, reasons=reasons)
    withheld = {"advice": "continue", "reason": hold.reason, "chance_to_win": None}
    outlook = view.outlook and {
        name: each.model_copy(update=withheld) if each.advice == "ship" else each
        for name, each in view.outlook.items()
    }
    health = [hold.flag, *view.health] if hold.flag else view.health
    view = view.model_copy(update={"gates": gates, "outlook": outlook, "health": health})
    view.headline = headline(view, now())
    return view


def hold_of(settings: Settings, row: FreshnessRow) -> Hold | None:
    """Give the hold that applies now, if any. Drafts and finalized experiments never have one."""
    if not row.is_running:
        return None
    if row.current_at and (row.problem or is_overdue(settings, row.current_at)):
        cause = (
            f"The last refresh failed: {row.problem}"
            if row.problem
            else "Refreshing has fallen behind or stopped. If it does not catch up, see the service's log"
        )
        detail = f"The results lack what has come since {row.current_at:%Y-%m-%d %H:%M:%S} UTC. {cause}"
        flag = Flag(check="stale_source", detail=detail, blocks=True)
        return Hold(reason=describe_flag(flag), flag=flag)
    return OUTDATED if row.analysis_version < ANALYSIS_VERSION else None


def is_overdue(settings: Settings, current_at: datetime) -> bool:
    """Say whether results that hold all events up to this time are too old to pass on."""
    return current_at < _oldest_allowed(settings)


def _oldest_allowed(settings: Settings) -> datetime:
    return now() - timedelta(seconds=settings.refresh_lag_seconds)


def current_hold(connection: Connection, settings: Settings, id: str) -> Hold | None:
    return hold_of(settings, holds.find(connection, id).freshness)


def current_holds(
    connection: Connection, settings: Settings, ledgers: Collection[str] | None = None
) -> dict[str, Hold]:
    """Give every current hold by experiment id, on these ledgers or on all."""
    rows = holds.in_doubt(connection, ANALYSIS_VERSION, _oldest_allowed(settings), ledgers)
    return {id: hold for id, row in rows.items() if (hold := hold_of(settings, row))}


def shown(connection: Connection, settings: Settings, view: Experiment) -> Experiment:
    """Present a view that was read under the experiment's lock, or in one snapshot of the database."""
    return present(view, current_hold(connection, settings, view.id))


def read(connection: Connection, settings: Settings, id: str) -> Experiment:
    """Read an experiment that is known to exist, and present it."""
    text, freshness = holds.view(connection, id)
    return present(Experiment.model_validate_json(text), hold_of(settings, freshness))


def require_current(connection: Connection, settings: Settings, id: str) -> None:
    """Refuse a decision on stale results. A write has brought an outdated analysis up to date already."""
    hold = current_hold(connection, settings, id)
    if hold and hold.flag:
        raise Conflict(f"{hold.flag.detail}. Until then, the experiment can only be finalized as invalid")
