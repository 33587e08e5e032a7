"""A later run of `sync` corrects the last look, and is never a second try."""

import pytest

from tests.warehouse.shop import DAY, START
from tests.warehouse.test_gate import EVENTS, pipeline, verdict  # noqa: F401

pytestmark = pytest.mark.usefixtures("totals_only")
BOUGHT = {"name": "x", "type": "proportion"}
PLAN = {"starts": START, "duration": "7d"}


def entering(first, count, day):
    """Units spread evenly over a week from this day."""
    return [(first + at, "ab"[at % 2], START + (day + 7 * at / count) * DAY) for at in range(count)]


def orders(units, every):
    """`every` says for each arm how many units there are to an order."""
    return [(unit, at + DAY / 24) for unit, arm, at in units if unit // 2 % every[arm] == 0]


@pytest.mark.parametrize(("feed", "window"), [("batches", "1d"), ("snapshots", "1d"), ("snapshots", None)])
def test_rows_from_inside_the_plan_correct_the_last_look_and_later_ones_do_not(pipeline, feed, window):  # noqa: F811
    columns = {"x": EVENTS | {"aggregate": "any", "window": window}}
    whole, parts = (pipeline(BOUGHT, columns, feed=feed, **PLAN) for _ in range(2))
    units = entering(0, 6000, day=0)
    events = orders(units, {"a": 5, "b": 3})
    expected = whole(9, units, events)
    assert verdict(parts(9, units, orders(units, {"a": 5, "b": 5}))) == "inconclusive"
    corrected = parts(10, units, events)
    assert (verdict(corrected), corrected.p_value) == (
        "pass",
        pytest.approx(expected.p_value, rel=1e-3, abs=0),
    )
    launched = entering(6000, 6000, day=10)
    late = [(unit, START + 12 * DAY) for unit, arm, _ in units if arm == "a"]
    later = parts(20, units + launched, events + late + orders(launched, {"a": 2, "b": 9}))
    assert (verdict(later), later.p_value) == ("pass", pytest.approx(expected.p_value, rel=1e-3, abs=0))
