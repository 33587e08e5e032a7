from unittest.mock import patch

import pytest

from alphaledger.analysis import health
from testkit.simulations.broken_pipelines import BROKEN, HEALTHY, pairs, rates

COMPANIES = [*BROKEN.values(), *pairs().values()]

pytestmark = pytest.mark.slow


def test_broken_pipelines_pass_no_more_than_the_level_allows_and_only_thanks_to_the_checks():
    assert rates(COMPANIES, 100)[0] <= 0.05
    with patch.object(health, "CHECKS", []):
        assert rates(COMPANIES, 50)[0] > 0.5


def test_healthy_pipelines_pass_and_are_not_blocked():
    passed, blocked = rates(list(HEALTHY.values()), 100)
    assert passed > 0.7
    assert blocked <= 0.01
