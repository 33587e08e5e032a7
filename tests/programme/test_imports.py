"""Imported results are listed and searched through the API, the client and the command line."""

import uuid

from pytest import approx

from alphaledger import Client
from testkit.api import ok, refused
from tests.cli.test_commands import run  # noqa: F401

PAST = [
    {"id": "Banner", "metric": "orders", "variant": "red", "estimate": 0.01, "ended": "2023-05-01"},
    {"id": "Banner", "metric": "orders", "variant": "blue", "estimate": -0.002, "ended": "2023-05-01"},
    {"id": "cache", "metric": "latency", "estimate": -0.02, "ended": "2024-02-01", "better": "lower"},
]
PAST = [row | {"standard_error": 0.004, "control_mean": 0.1} for row in PAST]


def test_imported_results_are_listed_latest_first_and_searched_by_any_name(api):
    ok(api.http.post("/ledgers/default/imports", json=PAST))

    def listed(**params):
        return ok(api.http.get("/ledgers/default/imports", params=params))

    first = listed(limit=2)
    cache, blue, red = first["items"] + listed(cursor=first["next"])["items"]
    assert (cache["ended"][:10], cache["better"], cache["variant"]) == ("2024-02-01", "lower", None)
    assert [each["lift"] for each in (cache, blue, red)] == approx([-0.2, -0.02, 0.1])
    # On the log scale the interval keeps the imported z of 2.5.
    assert red["interval"] == approx([1.1 ** (1 + side * 1.96 / 2.5) - 1 for side in (-1, 1)], rel=1e-3)
    assert cache["interval"][0] < -0.2 < cache["interval"][1] < 0
    assert listed(q="RED bann") == {"items": [red], "next": None}
    assert (listed(q="latency")["items"], listed(q="%")["items"]) == ([cache], [])
    refused(api.http.get("/ledgers/nowhere/imports"), 404)


def test_the_client_and_the_command_search_them(server, run):  # noqa: F811
    with Client(server.url, server.token) as client:
        ledger = client.create_ledger(f"l-{uuid.uuid4().hex}").name
        client.programme.import_results(PAST, ledger)
        assert [each.variant for each in client.programme.imports(ledger, "banner")] == ["blue", "red"]
    code, printed, _ = run(f"imports cache --ledger {ledger}")
    assert (code, "-20.0%" in printed, "Banner" in printed) == (0, True, False)
