"""Walk every route, also those that the OpenAPI document leaves out, so that a new one can't be left open."""

import shutil

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import ok
from testkit.people import bearer, person
from testkit.receiver import receiver
from testkit.server import TOKEN
from tests.http.site import Site, kind_for

ROUTES = [
    pytest.param(method, route.path_format, route.openapi_extra or {}, id=f"{method} {route.path_format}")
    for route in iter_route_contexts(create_app().routes)
    for method in sorted(route.methods)
]
# Who may call a route of each scope, as the manual states it.
SCOPES = {
    "events": {"events", "write", "admin"},
    "gate": {"gate", "read", "write", "admin"},
    "read": {"read", "write", "admin"},
    "write": {"write", "admin"},
    "admin": {"admin"},
}
NEED_NO_TOKEN = {
    *("GET /", "GET /docs", "GET /openapi.json", "GET /assets/{path}", "GET /healthz", "GET /readyz"),
    *("GET /sign-in", "POST /sign-in", "POST /session"),
    *("GET /v1/projects/{key}/settings", "GET /sourceConfig", "GET /sourceConfig/"),
}
# Lists leave out what a token can't reach. The library and the company's rules are everybody's.
OPEN_TO_OTHER_LEDGERS = {
    *("GET /experiments", "GET /ledgers", "GET /badges", "GET /exclusions", "GET /closed-days"),
    *("GET /library", "GET /library/{name}", "POST /library", "PUT /library/{name}"),
    *("GET /me", "GET /me/tokens", "POST /me/tokens", "DELETE /me/tokens/{id}", "DELETE /session"),
    *("GET /api/features/{key}", "GET /presets"),
}
# Under review, these are the only changes to an experiment that others than its owners may make.
OPEN_TO_OTHER_PEOPLE = "/approve", "/pause", "/rollback"
TRACKERS = "/v1/", "/beacon/", "/track"
# These store nothing, or only events.
UNAUDITED = "/preview", "/refresh", "/plan", "/gate"


def needed_scope(method, path):
    """The rule as the manual states it, not as the routes do."""
    if f"{method} {path}" in NEED_NO_TOKEN:
        return None
    if path.startswith(("/tokens", "/webhooks", "/units", "/people", "/groups", "/audit")):
        return "admin"
    if path.endswith(("/void", "/overrides")):
        return "admin"
    if path.endswith("/gate"):
        return "gate"
    if path.startswith((*TRACKERS, "/api/features/")):
        return "events"
    if method == "GET" or path.startswith(("/plan", "/me/", "/session")):
        return "read"
    if path.endswith(("/events", "/exposures")):
        return "events"
    return "admin" if path.startswith(("/ledgers", "/exclusions", "/closed-days")) else "write"


@pytest.fixture(scope="module")
def site(sqlite_template, tmp_path_factory):
    file = shutil.copy(sqlite_template, tmp_path_factory.mktemp("routes"))
    settings = {"admin_token": TOKEN, "webhooks_allow_private": True, "refresh_events": False}
    app = create_app(Settings(database_url=f"sqlite:///{file}", **settings))
    start(app.state.service)
    with TestClient(app, headers=bearer(TOKEN)) as http, receiver() as hooks:
        site = Site(http, app.state.service, f"{hooks}/204")
        site.api.register("unreachable-elsewhere")
        site.tokens = {
            (scope, ledger): site.api.token(scope, ledgers=ledger and [ledger])
            for scope in SCOPES
            for ledger in (None, "elsewhere")
        }
        site.colleague = person(site.service, "eve")
        yield site


@pytest.mark.parametrize(("method", "path", "declared"), ROUTES)
def test_a_route_admits_only_whom_it_should_and_audits_its_write(site, method, path, declared):
    scope = needed_scope(method, path)
    assert declared.get("x-scope") == scope, "declare it with `needs`, and state its rule in this file"
    if scope is None:
        return
    parameters, body = site.parameters(path, kind_for(method, path)), site.valid_body(method, path)

    def call(headers):
        key = headers["Authorization"].removeprefix("Bearer ") or "none"
        url = path.format(**parameters | {"key": key}) + f"?client_key={key}" * (path == "/track")
        return site.http.request(method, url, json=body, headers=headers)

    # The SDKs' key is public, so a token that can do more is refused as one.
    admitted = {"events"} if path.startswith("/api/features/") else SCOPES[scope]
    assert call({"Authorization": ""}).status_code == call(bearer("unknown")).status_code == 401
    for (held, _), headers in site.tokens.items():
        assert held in admitted or call(headers).status_code == 403
    for held in admitted if f"{method} {path}" not in OPEN_TO_OTHER_LEDGERS else ():
        answer = call(site.tokens[held, "elsewhere"])
        if path.startswith(TRACKERS):  # These protocols may refuse a message without refusing its request.
            assert not has_arrived(site, body)
        else:
            assert answer.status_code == (404 if path.startswith("/experiments/") else 403)
    if scope == "write" and path.startswith("/experiments/") and not path.endswith(OPEN_TO_OTHER_PEOPLE):
        site.set_review(True)
        assert call(site.colleague).status_code == 403
        site.set_review(path.endswith("/assumptions"))

    if method != "GET" and scope != "events" and not path.endswith(UNAUDITED):
        caller, before = site.caller(path), latest_entry(site)["number"]
        answer = call(caller)
        assert answer.is_success, f"let tests/http/site.py make this request succeed: {answer.text}"
        entry = latest_entry(site)
        assert entry["number"] > before
        assert entry["by"] == ok(site.http.get("/me", headers=site.caller(path)))["name"]
    for held in admitted:
        assert call(site.tokens[held, None]).status_code not in (401, 403) or path.endswith("/approve")
        assert "unreachable-elsewhere" not in call(site.tokens[held, "elsewhere"]).text
    assert not path.startswith(TRACKERS) or has_arrived(site, body)


def latest_entry(site):
    return ok(site.http.get("/audit?newest_first=true&limit=1"))["items"][0]


def has_arrived(site, body):
    event = body[0]["event_name"] if isinstance(body, list) else body["batch"][0]["event"]
    return event in str(ok(site.http.get("/events"))["events"])
