"""Check each exposure of an assigned experiment against the variant that its unit was dealt."""

import json
from collections.abc import Iterable

import polars as pl

from alphaledger.analysis.setup import Setup
from alphaledger.assignment.bucketing import Split
from alphaledger.errors import Invalid
from alphaledger.events.identities import ANONYMOUS_ID
from alphaledger.tables.events import EventRows, property_key


class Verifier:
    """An exposure agrees if any payload that was ever served gave its unit that variant."""

    def __init__(self, setup: Setup) -> None:
        design = self._design = setup.design
        assert design.assignment
        assert setup.serving
        self._assignment, self._split = design.assignment, Split.of(design, setup.serving)
        self.has_clusters = bool(design.columns.cluster)

    def counts(self, unit: str, variant: str, properties: str | None, row: int | None = None) -> bool:
        """Refuse an exposure that disagrees. Return False for that of a forced unit, which is left out."""
        design, ids = self._design, self._hashed_ids(unit, json.loads(properties or "{}"))
        if any(id in (self._assignment.force or ()) for id in ids):
            return False
        dealt = [design.variants[arm] for id in ids for arm in self._split.arms_ever_served(id)]
        if variant in dealt:
            return True
        # The reason is stored for operators, so it does not name the unit.
        truth = f'assigns that unit "{dealt[0]}"' if dealt else "never put that unit in the test"
        where = f'the property "{design.columns.cluster}"' if design.columns.cluster else "the unit's id"
        raise Invalid(
            f'an exposure to "{design.id}" says "{variant}", but the service {truth}. Report only what the'
            f' SDK reports, with the attribute "{self._assignment.by}" as {where}',
            field="variant" if row else None,
            row=row,
        )

    def _hashed_ids(self, unit: str, properties: dict[str, str]) -> list[str]:
        """List the ids that the SDK may have hashed. A signed-in user's may be the anonymous one."""
        cluster = self._design.columns.cluster
        ids = [properties.get(property_key(cluster))] if cluster else [unit, properties.get(ANONYMOUS_ID)]
        return list(filter(None, ids))

    def of_table(self, rows: EventRows) -> EventRows:
        """Refuse a table at its first exposure that disagrees, and leave out those of forced units."""
        if isinstance(rows, list):
            return [
                row for at, row in enumerate(rows, 1) if self.counts(row.unit, row.name, row.properties, at)
            ]
        doubtful = rows.with_row_index("row", 1).filter(~self._plainly_agree(rows))
        checked = doubtful.select("unit", "name", "properties", "row").iter_rows()
        return _without(rows, (each[-1] for each in checked if not self.counts(*each)))

    def _plainly_agree(self, rows: pl.DataFrame) -> pl.Series:
        """Pass most rows of a large table at once, so that few are checked one by one."""
        stated = rows["name"].replace_strict({name: at for at, name in enumerate(self._design.variants)})
        agrees = stated == pl.Series(self._split.first_arms(rows["unit"].to_list()))
        is_forced = rows["unit"].is_in(list(self._assignment.force or ()))
        return agrees & ~is_forced & (not self.has_clusters)


def _without(rows: pl.DataFrame, numbers: Iterable[int]) -> pl.DataFrame:
    return rows.filter(~pl.int_range(1, pl.len() + 1).is_in(list(numbers)))
