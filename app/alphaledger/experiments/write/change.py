"""What a request does to an experiment, as a value that has not been stored yet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sqlalchemy import Connection

from alphaledger.analysis.look import State
from alphaledger.analysis.setup import Setup
from alphaledger.audit.trail import LogLine as LogLine
from alphaledger.experiments.store.looks import LookRow
from alphaledger.schemas.experiment import Experiment

Write = Callable[[Connection, int], object]
"""A function that stores further rows in the commit, such as a batch. It gets the experiment's number."""


@dataclass(frozen=True)
class Change:
    """A field that is None or empty leaves the stored value alone, so `Change()` changes nothing.

    A use case that has more to tell its caller adds fields in a subclass.
    """

    view: Experiment | None = None
    setup: Setup | None = None
    state: State | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Other columns of the experiment's row, such as the number of its last batch."""
    looks: Sequence[LookRow] = ()
    looks_kept: int | None = None
    """How many of the stored looks stay before the new ones. By default they all do."""
    batch_stats: Mapping[int, bytes] = field(default_factory=dict)
    """The new statistics of the batches whose rows were reduced again, by batch number."""
    log: Sequence[LogLine] = ()
    writes: Sequence[Write] = ()

    def preceded_by(self, log: Sequence[LogLine] = (), writes: Sequence[Write] = ()) -> Self:
        return replace(self, log=[*log, *self.log], writes=[*writes, *self.writes])


@dataclass(frozen=True, kw_only=True)
class Analysed(Change):
    """A change that replaces all of an experiment's results."""

    view: Experiment = field()
    setup: Setup = field()
    state: State = field()
