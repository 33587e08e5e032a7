import pytest

from alphaledger import context
from testkit.receiver import receiver
from tests.events.feed import DAY, START, Clock, Feed


@pytest.fixture
def changed():
    """Override or parametrize it to change settings."""
    return {}


@pytest.fixture
def settings(changed):
    return {"refresh_events": False} | changed


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(context, "simulated_time", clock := Clock(START + 3 * DAY))
    return clock


@pytest.fixture
def hooks():
    """The URL of an endpoint on loopback that accepts every webhook."""
    with receiver() as url:
        yield url


@pytest.fixture
def feed(clock, api, tmp_path):
    return Feed(api.http, api.service, tmp_path / "refresher")
