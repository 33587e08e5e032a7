"""Summaries of slices of one phase's units, by segment or by cluster, and the tally that they make."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add

import numpy as np

from alphaledger.analysis.groups import MOST_CELLS, MOST_CLUSTERS, WEEK, Groups, Key
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Tally
from alphaledger.errors import Invalid
from alphaledger.policies.rules import require
from alphaledger.schemas.data import Summary
from alphaledger.stats.arrays import Mask
from alphaledger.tables.columns import quoted

Slice = tuple[Key, ...]  # A value of each of some columns. No columns is every unit.


@dataclass
class Slices:
    """The rows that name the same columns hold each unit once."""

    setup: Setup
    tallies: dict[Slice, Tally] = field(default_factory=dict)

    def tally_for(self, summary: Summary) -> Tally:
        design = self.setup.design
        named = tuple(sorted((summary.segment or {}).items()))
        for column, _ in named:
            require(
                column in (*design.segments, WEEK), f'{quoted(column)} is not among the design\'s "segments"'
            )
        if cluster := design.columns.cluster:
            require(
                not named and (summary.cluster or not summary.n), 'this design needs a row for each "cluster"'
            )
            named = ((cluster, summary.cluster),) if summary.cluster else ()
        else:
            require(not summary.cluster, 'the design has no "cluster" among its "columns"')
        if named not in self.tallies:
            most = max(
                MOST_CLUSTERS if cluster else 0,
                10 * MOST_CELLS // (len(design.variants) * len(design.metrics)),
            )
            require(
                len(self.tallies) <= most,
                f'there are more than {most:,} slices; fold rare values into "other"',
            )
            self.tallies[named] = Tally.absent(len(design.variants), len(design.metrics))
        return self.tallies[named]

    def whole(self) -> Tally:
        """A metric's total is its row without a segment or, if it has none, the sum of its slices."""
        design = self.setup.design
        kinds = defaultdict[tuple[str, ...], dict[Slice, Tally]](dict)
        for named, tally in sorted(self.tallies.items(), key=lambda item: len(item[0])):
            tally.units[(tally.units < 0) & (tally.units >= 0).any(axis=0)] = 0
            kinds[tuple(column for column, _ in named)][named] = tally
        if list(kinds) == [()]:
            return kinds[()][()]
        total = Tally.absent(len(design.variants), len(design.metrics))
        by_key, covered = (
            dict[Key, Tally](),
            defaultdict[str, Mask](lambda: np.zeros(len(design.metrics), dtype=bool)),
        )
        for columns, slices in kinds.items():
            if columns or not design.columns.cluster:
                part = reduce(add, slices.values())
                total += part.only(part.present & ~total.present)
                self._check_within(total, part, columns)
            for at, column in enumerate(columns):
                for named, tally in slices.items():
                    new = tally.only(~covered[column])
                    by_key[named[at]] = by_key[named[at]] + new if named[at] in by_key else new
                covered[column] |= part.present
        if not by_key:
            return total
        groups = Groups.empty(list(by_key), *total.units.shape)
        for at, tally in enumerate(by_key.values()):
            groups.units[at], groups.moments[at] = np.maximum(tally.units, 0), tally.moments
            groups.histograms.update({at: tally.histograms} if tally.histograms else {})
        details = total.details
        return replace(
            total,
            details=replace(details, clusters=groups)
            if design.columns.cluster
            else replace(details, segments=groups),
        )

    def _check_within(self, total: Tally, part: Tally, columns: tuple[str, ...]) -> None:
        design = self.setup.design
        for variant, metric in np.argwhere(part.units > total.units)[:1].tolist():
            raise Invalid(
                f"metric {quoted(design.metrics[metric].name)} in variant"
                f" {quoted(design.variants[variant])}: its rows"
                f" by {', '.join(map(quoted, columns))} hold {part.units[variant, metric]:,.0f}"
                " units, which is more"
                f" than its total of {total.units[variant, metric]:,.0f}"
            )
