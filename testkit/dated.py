"""Experiments that go by the calendar, in a test's words."""

import math
from datetime import UTC, datetime, timedelta

from testkit.api import VARIANTS, summaries

START = datetime(2025, 3, 3, tzinfo=UTC)
DAILY = 2000  # Units in each arm.


def day(number):
    return (START + timedelta(number)).isoformat()


class Diary:
    """Posts to one experiment, on either feed, so that its totals come to the z that a test asks for."""

    def __init__(self, api, id="test", **fields):
        self.api, self.id, self.variants, self.totals = api, id, fields.get("variants", VARIANTS), {}
        self.view = api.register(id, **{"duration": "28d", "starts": day(0)} | fields)

    def post(self, on, units=None, **z):
        """By metric, the z of each treatment with `units` in each arm so far. Values have a variance of 1."""
        n, rows = units or round(on * DAILY), []
        for metric, each in z.items():
            gaps = [0, *(each if isinstance(each, tuple) else [each])]
            sums = [n * gap * math.sqrt(2 / n) for gap in gaps]
            before, earlier = self.totals.get(metric, (0, [0] * len(gaps)))
            new = n - before
            arms = [(new, 10 + (total - old) / new, 1) for total, old in zip(sums, earlier, strict=True)]
            rows += summaries(*arms, metric=metric, variants=self.variants)
            if self.view["feed"] == "batches":
                self.totals[metric] = n, sums
        self.view = self.api.send(rows, self.id, as_of=day(on))
        return self.view["outlook"] and self.view["outlook"][self.variants[1]]

    @property
    def gate(self):
        return self.view["gates"][self.variants[1]]["verdict"]
