"""Everything that a decision about one experiment may read.

A snapshot reads each fact when it is first asked for, and writes nothing.
"""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection

from alphaledger.analysis.revisions import Seen
from alphaledger.analysis.setup import Setup
from alphaledger.schemas.experiment import Experiment
from alphaledger.service.access import Caller
from alphaledger.service.account import Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.records import StoredExperiment
from alphaledger.service.seen import seen
from alphaledger.store import batches, ledgers


@dataclass(kw_only=True)
class BaseSnapshot:
    """What can be read before the experiment exists."""

    service: Service
    connection: Connection
    """For the queries of a single subject, which only read."""
    caller: Caller
    is_preview: bool = False
    """A preview takes no locks."""
    time: datetime = field(default_factory=now)

    def account(self, ledger: str) -> Account:
        """Lock and read a ledger. Its other writers wait from here until the commit, so read it late."""
        if not self.is_preview:
            ledgers.lock(self.service.database, ledger)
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
        return seen(self.connection, self.record)

    @cached_property
    def has_batches(self) -> bool:
        return batches.any_stored(self.connection, self.record.number)

    @cached_property
    def open_upload(self) -> str | None:
        return batches.open_upload(self.connection, self.record.number)
