"""Which routes a page on another site may call."""

import pytest
from fastapi import Request, Response
from fastapi.testclient import TestClient

from alphaledger.http.cors import CrossOrigin
from tests.events.feed import on_sqlite

ORIGIN = {"Origin": "https://shop.example"}
ALLOWED = "Access-Control-Allow-Origin"


def preflight(api, method, path):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": "authorization"}
    return api.http.options(path, headers=ORIGIN | asked)


@on_sqlite
def test_a_page_may_send_events_and_exposures_and_read_their_refusals(api):
    for path in "/events", "/experiments/test/exposures", "/v1/t", "/v1/batch":
        asked, refusal = preflight(api, "POST", path), api.http.post(path, content="{", headers=ORIGIN)
        assert (asked.status_code, asked.headers["Access-Control-Allow-Headers"]) == (200, "authorization")
        assert refusal.is_client_error
        assert asked.headers[ALLOWED] == refusal.headers[ALLOWED] == "*"
        assert refusal.headers["Access-Control-Expose-Headers"] == "Retry-After"


@on_sqlite
def test_a_page_may_call_nothing_else(api):
    for method, path in ("GET", "/events"), ("POST", "/experiments"), ("POST", "/experiments/test/refresh"):
        assert ALLOWED not in preflight(api, method, path).headers
        assert ALLOWED not in api.http.request(method, path, headers=ORIGIN).headers


@pytest.mark.parametrize(("path", "seen"), [("/events", ""), ("/experiments", "session=1")])
def test_a_route_that_any_site_may_call_sees_no_cookie(path, seen):
    async def echo(scope, receive, send):
        await Response(Request(scope).headers.get("cookie"))(scope, receive, send)

    assert TestClient(CrossOrigin(echo)).post(path, headers={"Cookie": "session=1"}).text == seen
