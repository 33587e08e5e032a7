"""Schemathesis over the whole OpenAPI document, against a real server on each database.

Set ALPHALEDGER_TEST_EXAMPLES for a longer run.
"""

import os
import sys
from collections import Counter

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from alphaledger.context import Service
from alphaledger.server.app import create_app
from alphaledger.settings import Settings
from testkit.api import VARIANTS
from testkit.load import assert_verified
from testkit.receiver import receiver
from testkit.server import Server
from tests.http.site import Site, kind_for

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


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('contract')}/a.db"
    url = url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with (
        receiver() as hooks,
        Server(url, command=(sys.executable, "-c", CONFINED), webhooks_allow_private=True) as server,
    ):
        service = Service.of(Settings(database_url=url))
        yield Site(server.http, service, f"{hooks}/204")
        service.database.close()
        assert [line for line in server.log.splitlines() if '"level":"error"' in line] == []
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
    admin, session = site.caller(path), requests.Session()
    session.trust_env = False

    def check(case):
        if isinstance(case.body, dict) and "url" in case.body:
            case.body = case.body | {"url": site.receiver}
        response = case.call(str(site.http.base_url), session=session, headers=admin, allow_redirects=False)
        if len(response.request.path_url) >= 2**16:  # The HTTP server refuses it before any route.
            assert response.status_code == 400
        else:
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
    admin = site.caller(path)
    if path == "/track":
        usual["query"] = {"client_key": admin["Authorization"].removeprefix("Bearer ")}
    check(operation.Case(path_parameters=site.parameters(path, kind_for(method, path)), **usual))
    # Signing in needs a provider, and has tests of its own.
    assert statuses[2] or (method, path) in (("POST", "/sign-in"), ("POST", "/session"))
