"""Schemathesis over the whole OpenAPI document, against a real server on each database.

Set ALPHALEDGER_TEST_EXAMPLES for a longer run.
"""

import itertools
import os
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from alphaledger.server.app import create_app
from testkit.api import GUARDRAIL, NO_IDS, VARIANTS, Api, design, ok, rows, summaries
from testkit.load import assert_verified
from testkit.receiver import receiver
from testkit.server import TOKEN, Server
from tests.people.test_tokens import SCOPES

EXAMPLES = int(os.environ.get("ALPHALEDGER_TEST_EXAMPLES", 12))
DOCUMENT = create_app().openapi()
SCHEMA = schemathesis.openapi.from_dict(DOCUMENT)
OPERATIONS = [(method.upper(), path) for path, methods in DOCUMENT["paths"].items() for method in methods]
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
METRICS = [{"name": "value"}, {"name": "median", "column": "value", "type": "quantile", "quantile": 0.5}]
DEFINITION = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}
FROM_EVENTS, DRAFT, BLOCKED = 6, 7, 8
# Every webhook's URL is replaced by the test's own receiver. Should that ever miss one, this server
# fails the request before it looks the name up.
CONFINED = """
import sys
def confine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise RuntimeError("only loopback may be looked up")
sys.addaudithook(confine)
from alphaledger.cli import main
main()
"""


def needed_scope(method, path):
    """The rule as the manual states it, not as the routes do."""
    if path in ("/healthz", "/readyz"):
        return None
    if path.startswith(("/tokens", "/webhooks", "/units")) or path.endswith(("/void", "/overrides")):
        return "admin"
    if path.endswith("/gate"):
        return "gate"
    if method == "GET" or path == "/plan":
        return "read"
    if path.startswith("/v1/") or path.endswith(("/events", "/exposures")):
        return "events"
    return "admin" if path.startswith(("/ledgers", "/exclusions", "/closed-days")) else "write"


class Site:
    """A server, its tokens, and things for generated requests to act on."""

    def __init__(self, server, receiver):
        self.server, self.receiver, self.api = server, receiver, Api(server.http)
        self.tokens = {scope: self.api.token(scope) for scope in SCOPES}
        ok(server.http.post("/ledgers", json={"name": "elsewhere"}))
        self.stranger = self.api.token("admin", ledgers=["elsewhere"])
        self.session = requests.Session()
        self.session.trust_env = False
        self._names = (f"n{number}" for number in itertools.count())

    def experiment(self, kind):
        api, id = self.api, next(self._names)
        if kind == 0:
            api.analyse(rows(value=[range(150), range(50, 200)]), id, metrics=METRICS)
            ok(api.response(rows(300, value=[[1], [2]]), id, upload="open", more=True))
        elif kind == 1:
            api.win(id, planned_units=4000, **NO_IDS)
        elif kind == 2:
            api.register(id, max_units=5000, metrics=[{"name": "value", "type": "proportion"}, GUARDRAIL])
        elif kind == 3:
            api.register(id, feed="snapshots")
        elif kind == 4:
            api.external(id)
        elif kind == FROM_EVENTS:
            api.register(id, feed="events", metrics=[{"name": "value", "events": DEFINITION}])
        elif kind == DRAFT:
            api.register(id, draft=True)
        elif kind == BLOCKED:
            api.analyse(summaries((1000, 0, 1), (2000, 1, 1)), id, **NO_IDS)
        else:
            api.win(id)
            api.finalize(id)
        return id

    def parameters(self, path, kind=0):
        """Values for the path that name things that exist."""
        post = self.server.http.post
        if path.startswith("/experiments/"):
            known = {"id": self.experiment(kind), "batch": 1, "phase": 1, "upload": "open"}
        elif path.startswith("/ledgers/"):
            known = {
                "name": "default"
                if kind % 2
                else ok(post("/ledgers", json={"name": next(self._names)}))["name"]
            }
        elif path.startswith("/tokens/"):
            known = ok(post("/tokens", json={"name": "spare", "scope": "read"}))
        elif path.startswith("/webhooks/"):
            known = ok(post("/webhooks", json={"url": self.receiver, "ledgers": ["elsewhere"]}))
        elif path.startswith("/library/"):
            known = ok(self.server.http.put(f"/library/{next(self._names)}", json=DEFINITION))
        else:
            known = {"id": "u1"}
        return {name: value for name, value in known.items() if f"{{{name}}}" in path}

    def valid_body(self, method, path):
        bodies = {
            "experiments": design(next(self._names)),
            "plan": design(baseline={"mean": 1, "variance": 1}, effect={"relative": 0.1}),
            "observations": rows(1000, value=[[0, 1], [1, 1]]).with_columns(errors=0).to_dicts(),
            "summaries": summaries((500, 0.5, 0.25), (500, 0.5, 0.25)),
            "restatements": {
                "as_of": "2026-01-01",
                "rows": summaries((500, 0.5, 0.25), (500, 0.5, 0.25)),
                "metrics": {"value": {"definition": {}}},
            },
            "{phase}": {"weights": [2, 1]},
            "phases": {"weights": [1, 2]},
            "library": {"metrics": {next(self._names): DEFINITION}},
            "events": [{"unit": "u1", "event": "order", "time": "2026-01-02", "total": 3}],
            "exposures": [{"unit": "u1", "variant": "control", "time": datetime.now(UTC).isoformat()}],
            "imports": [{"id": next(self._names), "estimate": 1, "standard_error": 2, "control_mean": 90}],
            "overrides": {"check": "sample_ratio_mismatch", "reason": "The flag really splits one to two"},
            "void": {"reason": "a test"},
            "ledgers": {"name": next(self._names)},
            "tokens": {"name": "new", "scope": "read"},
            "webhooks": {"url": self.receiver, "ledgers": ["elsewhere"]},
        }
        if path == "/library/{name}" and method == "PUT":
            return DEFINITION
        return bodies.get(path.rpartition("/")[2], {}) if method in ("POST", "PATCH", "PUT") else None


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('contract')}/a.db"
    url = url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with (
        receiver() as hooks,
        Server(url, command=(sys.executable, "-c", CONFINED), webhooks_allow_private=True) as server,
    ):
        yield Site(server, f"{hooks}/204")
        assert '"level":"error"' not in server.log
        assert_verified(server)


def grafted(valid, generated, random):
    """A valid body with a generated field or two, since a wholly generated one seldom makes sense."""
    if isinstance(valid, list) and isinstance(generated, list) and generated:
        return [
            grafted(row, random.choice(generated), random) | {"variant": name}
            for row, name in zip(valid, VARIANTS, strict=False)
        ]
    if isinstance(valid, dict) and isinstance(generated, dict):
        return valid | dict(random.sample(list(generated.items()), min(len(generated), 2)))
    return valid


@pytest.mark.slow
@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_generated_requests_get_documented_answers(site, method, path):
    operation, statuses = SCHEMA[path][method], Counter()
    targets = [site.parameters(path, kind) for kind in range(6)]
    admin = {"Authorization": f"Bearer {TOKEN}"}

    def check(case):
        if isinstance(case.body, dict) and "url" in case.body:
            case.body = case.body | {"url": site.receiver}
        response = case.call(site.server.url, session=site.session, headers=admin, allow_redirects=False)
        case.validate_response(response, checks=CHECKS)
        statuses[response.status_code // 100] += 1

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(*map(operation.as_strategy, GenerationMode)), st.randoms(use_true_random=True))
    def send(case, random):
        check(case)
        case.path_parameters = random.choice(targets)
        check(case)
        if valid := site.valid_body(method, path):
            case.body, case.media_type = grafted(valid, case.body, random), "application/json"
            case.query = dict(random.sample(list((case.query or {}).items()), bool(case.query)))
            check(case)

    send()
    body = site.valid_body(method, path)
    usual = {} if body is None else {"body": body, "media_type": "application/json"}
    with_rows = "upload" in path or "quantiles" in path or "observations" in path
    kind = 0 if with_rows else 3 if path.endswith(("restatements", "{phase}")) else 1
    kind = FROM_EVENTS if path.endswith(("exposures", "refresh")) else kind
    kind = DRAFT if (method, path) == ("DELETE", "/experiments/{id}") or path.endswith("/start") else kind
    kind = BLOCKED if path.endswith("/overrides") else kind
    check(operation.Case(path_parameters=site.parameters(path, kind), **usual))
    assert statuses[2]


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_route_is_open_beyond_its_scope(site, method, path):
    scope = needed_scope(method, path)
    assert DOCUMENT["paths"][path][method.lower()].get("x-scope") == scope
    url, body = site.server.url + path.format(**site.parameters(path, 1)), site.valid_body(method, path)

    def status(headers):
        return site.session.request(method, url, json=body, headers=headers).status_code

    if scope:
        assert status({}) == status({"Authorization": "Bearer unknown"}) == 401
        for lower in SCOPES.keys() - SCOPES[scope]:
            assert status(site.tokens[lower]) == 403
        # Lists leave out what a token can't reach, and the library and company rules are everyone's.
        shared = "/experiments", "/ledgers", "/badges", "/me", "/exclusions", "/closed-days"
        open_to_all = method == "GET" and path in shared
        if not open_to_all and "/library" not in path:
            assert status(site.stranger) == (404 if path.startswith("/experiments/") else 403)
    assert status(site.tokens.get(scope)) not in (401, 403)
