"""Many experiments at a glance."""

from collections.abc import Sequence

from alphaledger.analysis.badges import counted
from alphaledger.analysis.headline import badge_names
from alphaledger.schemas.headline import BadgeCounts
from alphaledger.service import presenter
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger
from alphaledger.store import badges

LATEST_WINS = 10


def badge_counts(service: Service, caller: Caller, ledger: str | None) -> BadgeCounts:
    only = caller.ledgers
    if ledger is not None:
        only = frozenset([ledger] if caller.reaches(ledger) else [])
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
