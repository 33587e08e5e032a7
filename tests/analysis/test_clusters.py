import pytest

from testkit.simulations.clusters import KINDS, LEVEL, wins


@pytest.mark.parametrize("kind", KINDS)
def test_stores_that_keep_growing_win_falsely_within_the_level(kind):
    assert wins(10, kind, "duration", 300) <= 2 * LEVEL


def test_a_lift_of_the_stores_own_spread_is_found():
    assert wins(20, "stores differ", "duration", 100, lift=0.3) > 0.6
