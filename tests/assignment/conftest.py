import random
from types import SimpleNamespace

import pytest

from alphaledger.assignment import serving
from tests.assignment.shop import Shop
from tests.events.conftest import changed, clock, feed, hooks, settings  # noqa: F401


@pytest.fixture
def shop(feed, clock, monkeypatch):  # noqa: F811
    draw = random.Random(0)
    monkeypatch.setattr(
        serving, "secrets", SimpleNamespace(token_hex=lambda size: draw.randbytes(size).hex())
    )
    return Shop(feed, clock)
