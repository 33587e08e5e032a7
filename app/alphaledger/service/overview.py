"""Many experiments at a glance."""

from collections.abc import Sequence
from contextlib import suppress

from alphaledger.analysis.badges import counted
from alphaledger.analysis.headline import badge_names
from alphaledger.schemas.headline import BadgeCounts
from alphaledger.service import presenter, records
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger
from alphaledger.store import badges, experiments
from alphaledger.store.database import brief_waits
from alphaledger.store.locks import Locked

LATEST_WINS = 10
# Few enough that a write to SQLite does not wait long for them.
AT_A_TIME = 25


def badge_counts(service: Service, caller: Caller, ledger: str | None) -> BadgeCounts:
    only = caller.ledgers
    if ledger is not None:
        only = [ledger] if caller.reaches(ledger) else []
    with service.database.snapshot() as connection:
        counts = badges.counts(connection, only)
        if held := presenter.current_holds(connection, service.settings, only):
            counts -= badges.counts(connection, only, held)
            counts.update(tuple(badge_names(presenter.read(connection, service.settings, id))) for id in held)
    return counted(counts)


def latest_wins(service: Service, caller: Caller, ledger: str) -> Sequence[str]:
    caller.reach(ledger)
    with service.database.read() as connection:
        load_ledger(connection, ledger)
        return badges.latest_wins(connection, ledger, LATEST_WINS)


def add_headlines(service: Service) -> None:
    """To experiments that an earlier release finalized. Running ones get theirs when analysed again."""
    with service.database.read() as connection:
        ids = badges.lacking(connection)
    for start in range(0, len(ids), AT_A_TIME):
        with suppress(Locked), brief_waits(), service.database.write() as connection:
            for id in ids[start : start + AT_A_TIME]:
                record = records.load(connection, OPERATOR, id, lock=True)
                experiments.update(connection, record.number, **records.view_columns(record.view))
        if service.stopping.wait(0.01):
            return
