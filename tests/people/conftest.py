import pytest

from alphaledger import context
from testkit.people import SIGN_ON
from tests.events.feed import Clock


@pytest.fixture
def settings():
    return SIGN_ON


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(context, "simulated_time", clock := Clock(context.now()))
    return clock
