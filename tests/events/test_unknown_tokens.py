"""The trace that a sender with a revoked token leaves."""

import gzip
from types import SimpleNamespace

from alphaledger.events import unknown_tokens
from testkit.api import refused
from tests.events.feed import on_sqlite

REVOKED = {"Authorization": "Bearer revoked"}


@on_sqlite
def test_senders_without_a_valid_token_are_listed_and_cause_few_writes(feed, monkeypatch):
    def listed():
        return {each["reason"].partition(":")[0]: each["count"] for each in feed.arrivals()["refusals"]}

    monkeypatch.setattr(unknown_tokens, "time", SimpleNamespace(monotonic=lambda: 0))
    refused(feed.http.get("/events", headers=REVOKED), 401)
    for _ in range(3):
        refused(feed.http.post("/experiments/made-up/exposures", json=[], headers=REVOKED), 401)
    assert listed() == {"/experiments/{id}/exposures": 1}
    unknown_tokens.time.monotonic = lambda: 10
    packed = REVOKED | {"Content-Encoding": "gzip"}
    refused(feed.http.post("/v1/batch", content=gzip.compress(b"[]"), headers=packed), 401)
    assert listed() == {"/experiments/{id}/exposures": 3, "/v1/batch": 1}
