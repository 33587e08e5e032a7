import pytest

from alphaledger import Client
from alphaledger.warehouse.checks.activity import ActivityCheck
from alphaledger.warehouse.join.units import Join


@pytest.fixture
def client(server):
    with Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def totals_only(monkeypatch):
    """Leave out the checks on loads and ids, which take half of a small run and have tests of their own."""
    monkeypatch.setattr(ActivityCheck, "findings", lambda check: {})
    monkeypatch.setattr(Join, "may_misspell", False)
