"""Everything that a decision about one experiment may read.

A snapshot reads each fact when it is first asked for, and writes nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import get_args

from sqlalchemy import Connection

from alphaledger.analysis.setup import Seen, Setup
from alphaledger.context import Service, now
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import looks
from alphaledger.ingest import store as batch_store
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.account import Account
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.schemas.experiment import Experiment, Look, Result
from alphaledger.stats.comparison import MIN_UNITS

ORDER: tuple[Seen, ...] = get_args(Seen)


def seen(connection: Connection, record: StoredExperiment) -> Seen:
    """Say how much of the results anyone can have seen, in the view or in an earlier look.

    Store the answer in the setup before a replay that may take looks out of the history.
    """
    most = record.setup.seen
    summaries = looks.summaries(connection, record.number)
    for results in chain([record.view.results], (Look.model_validate_json(s).results for s in summaries)):
        if (most := max(most, _shown(results), key=ORDER.index)) == "counted":
            break
    return most


def _shown(results: Iterable[Result]) -> Seen:
    found: Seen = "nothing"
    for result in results:
        if result.interval or result.verdict != "undecided":
            return "counted"
        control, units, differs = result.control_units, result.units, result.mean != result.control_mean
        if provisional := result.open:
            control, units = control + provisional.control_units, units + provisional.units
            differs = differs or bool(provisional.estimate)
        if differs and min(control, units) >= MIN_UNITS:
            found = "estimates"
    return found


@dataclass(kw_only=True)
class BaseSnapshot:
    """The part of a snapshot that a registration has too, before its experiment exists."""

    service: Service
    connection: Connection
    """A `decide` function may read through it, and never writes."""
    caller: Caller
    is_preview: bool = False
    """A preview takes no locks."""
    time: datetime = field(default_factory=now)

    def account(self, ledger: str) -> Account:
        """Lock and read a ledger. Its other writers wait from here until the commit, so read it late."""
        if not self.is_preview:
            ledger_store.lock(self.service.database, ledger)
        return load_ledger(self.connection, ledger, named_in_body=True)


@dataclass(kw_only=True)
class Snapshot(BaseSnapshot):
    record: StoredExperiment

    @property
    def setup(self) -> Setup:
        return self.record.setup

    @property
    def view(self) -> Experiment:
        return self.record.view

    @cached_property
    def seen(self) -> Seen:
        """Say how much of the results anyone can have seen, in the view or in an earlier look.

        Store the answer in the setup before a replay that may take looks out of the history.
        """
        return seen(self.connection, self.record)

    @cached_property
    def has_batches(self) -> bool:
        return batch_store.any_stored(self.connection, self.record.number)

    @cached_property
    def open_upload(self) -> str | None:
        return batch_store.open_upload(self.connection, self.record.number)
