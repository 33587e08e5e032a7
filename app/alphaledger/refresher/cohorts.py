"""An experiment's units by the day of their first exposure, and the totals that are known for them.

Totals add up over units. So those of a cohort whose windows have closed are kept, until a late event or
exposure touches it, and a refresh costs what the open windows cost, however long the experiment has run.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

NO_END = 1_000_000


@dataclass
class Cohort:
    """The units first exposed from the day `start` until before the day `end`, both since 1970."""

    start: int
    end: int
    totals: dict[Hashable, Any] = field(default_factory=dict)


def regrouped(cohorts: list[Cohort], changed: set[int], closed_before: int) -> list[Cohort]:
    """Cohorts for all days. The last has the open windows. Those that no `changed` day is in are kept."""
    closed_before = max(closed_before, 0)
    intact = [each for each in cohorts if not any(each.start <= day < each.end for day in changed)]
    kept = [cohort for cohort in intact if cohort.end <= closed_before]
    starts, ends = [cohort.start for cohort in kept], [cohort.end for cohort in kept]
    gaps = zip([0, *ends], [*starts, closed_before], strict=True)
    new = [each for each in intact if (each.start, each.end) == (closed_before, NO_END)]
    new = new or [Cohort(closed_before, NO_END)]
    for start, end in gaps:
        # Days that have changed once will again, and should not take their quiet neighbours with them.
        inside = [day for day in changed if start <= day < end] if cohorts else []
        cuts = {start, end, *([min(inside), max(inside) + 1] if inside else [])}
        new += [Cohort(*span) for span in pairwise(sorted(cuts))]
    return sorted([*kept, *new], key=lambda cohort: cohort.start)
