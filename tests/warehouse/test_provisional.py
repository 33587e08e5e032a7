"""A sync whose windows are all open has data, though none that can decide yet."""

import re

import pytest

from alphaledger.reporting.headline import headline
from alphaledger.reporting.readout import readout
from tests.warehouse.shop import DAY, START
from tests.warehouse.test_gate import HOUR, pipeline  # noqa: F401


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_it_reads_as_running_with_provisional_means(pipeline, feed):  # noqa: F811
    units = [(i, "ab"[i % 2], START + i / 2000 * 2 * DAY) for i in range(2000)]
    orders = [(i, at + HOUR / 60) for i, _, at in units if i // 2 % 10 < (2, 3)[i % 2]]
    view = pipeline({"name": "x", "type": "proportion"}, feed=feed)(2.5, units, orders)
    that_day = headline(view, view.data_until)
    assert [badge.name for badge in that_day.badges] == ["running"]
    assert (view.units, that_day.who, view.gates["b"].verdict) == (2000, None, "wait")
    (result,) = view.results
    assert (result.units, result.mean, result.interval) == (0, None, None)
    assert (result.open.control_mean, result.open.mean) == pytest.approx((0.2, 0.3))
    for text in readout(view), str(view):
        assert re.search(r"20\.0% \(provisional\)[ |]+30\.0% \(provisional\)", text)
