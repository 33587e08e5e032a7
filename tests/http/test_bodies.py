"""Bodies that are too large, too deep, too tightly packed or too many, against a real server."""

import gzip
import http.client
import io
import json
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from testkit.api import NO_IDS, Api, ok, refused
from testkit.load import batch, until
from testkit.server import TOKEN, Server, peak

MIB = 2**20
OBSERVATIONS, SUMMARIES = "/experiments/test/observations", "/experiments/test/summaries"
JSON, CSV = {"Content-Type": "application/json"}, {"Content-Type": "text/csv"}
GZIP = {"Content-Encoding": "gzip"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With the default limits."""
    with Server(f"sqlite:///{tmp_path_factory.mktemp('bodies')}/a.db") as running:
        Api(running.http).analyse(batch(0))
        yield running


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    limits = {"max_body_bytes": 8 * MIB, "max_buffered_bytes": 16 * MIB, "body_timeout_seconds": 4}
    with Server(
        f"sqlite:///{tmp_path_factory.mktemp('small')}/a.db", concurrent_bodies=1, **limits
    ) as running:
        Api(running.http).analyse(batch(0), **NO_IDS)
        yield running


@pytest.fixture
def capped(server):
    before = peak(server)
    yield server
    assert peak(server) - before < 200 * MIB
    assert Api(server.http).get()["units"] == 2000


def announce(server, path, size, token=TOKEN):
    """Sends the headers alone. The server says "100 Continue" if, and only if, it starts to read the body."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Expect: 100-continue\r\nContent-Type: application/json\r\nContent-Length: {size}\r\n\r\n".encode()
    )
    return connection, int(connection.recv(12, socket.MSG_PEEK).split()[1])


def first_answer(*arguments):
    connection, status = announce(*arguments)
    connection.close()
    return status


@pytest.mark.parametrize(
    ("path", "size"),
    [(OBSERVATIONS, 128 * MIB), (SUMMARIES, 16 * MIB), ("/experiments", MIB), ("/tokens", MIB)],
)
def test_a_large_body_is_not_read_before_its_token_and_size_are_checked(server, path, size):
    assert first_answer(server, path, size, "unknown") == 401
    assert first_answer(server, path, 128 * MIB + 1) == 413
    assert first_answer(server, path, size) == 100


@pytest.mark.slow
@pytest.mark.parametrize(("path", "mib"), [(OBSERVATIONS, 400), ("/experiments", 300)])
def test_a_body_of_unknown_length_is_dropped_at_the_limit(capped, path, mib):
    refused(capped.http.post(path, content=(b" " * MIB for _ in range(mib)), headers=JSON), 413, "limit")


@pytest.mark.parametrize("path", [OBSERVATIONS, SUMMARIES, "/experiments", "/plan", "/ledgers"])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"value":', "}")])
def test_deep_nesting_is_refused(capped, path, opening, closing):
    for depth in 900, 80_000:
        deep = opening * depth + "1" + closing * depth
        for body in deep, f'[{{"unit":"a","variant":"control","value":{deep}}}]':
            refused(capped.http.post(path, content=body, headers=JSON), 422)


@pytest.mark.slow
@pytest.mark.parametrize(("path", "kind"), [(OBSERVATIONS, CSV), (OBSERVATIONS, JSON), (SUMMARIES, JSON)])
def test_gzip_that_unpacks_past_the_limit_is_refused(capped, path, kind):
    member = gzip.compress(b"1,control,1\n" * (MIB // 3))
    body = gzip.compress(b"unit,variant,value\n") + member * 1000
    refused(capped.http.post(path, content=body, headers=kind | GZIP), 413)


@pytest.mark.slow
def test_parquet_that_unpacks_past_the_limit_is_refused(capped):
    for count, unit in (10_000_001, "u"), (20_000, "u" * 100_000):
        columns = {"unit": pl.lit(unit, pl.Categorical), "variant": pl.lit("control", pl.Categorical)}
        body = io.BytesIO()
        pl.select(value=pl.repeat(True, count)).with_columns(**columns).write_parquet(body)
        assert body.tell() < MIB
        headers = {"Content-Type": "application/vnd.apache.parquet"}
        refused(capped.http.post(OBSERVATIONS, content=body.getvalue(), headers=headers), 413)


def answer(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)["detail"]


def test_past_the_bytes_held_at_once_large_bodies_get_503_and_small_ones_go_on(small):
    api, large = Api(small.http), pl.concat([batch(1)] * 30)
    holders = [announce(small, OBSERVATIONS, 8 * MIB)[0] for _ in range(2)]
    api.send(large, key="large")  # A size that is only declared takes nothing.
    for holder in holders:
        holder.sendall(b" " * (8 * MIB - 1))
    until(lambda: first_answer(small, OBSERVATIONS, MIB) == 503)
    busy = api.response(large, key="busy")
    refused(busy, 503, "busy")
    assert busy.headers["Retry-After"] == "1"
    api.send(batch(1), key="small")
    holders[0].close()
    until(lambda: api.response(large, key="later").status_code == 201)
    # A sender that stalls is dropped, however much it has sent, so it can't keep its share.
    status, detail = answer(holders[1])
    assert (status, "stopped arriving" in detail) == (422, True)


@pytest.mark.slow
def test_a_body_that_trickles_is_dropped_whatever_its_size_or_route(small):
    kinds = (OBSERVATIONS, 8 * MIB), (OBSERVATIONS, 5000), ("/experiments", 5000)
    trickling = senders = [announce(small, path, size)[0] for path, size in kinds]
    for sender in senders:
        assert sender.recv(1000).endswith(b"Continue\r\n\r\n")
    for _ in range(150):
        answered = select.select(trickling, [], [], 0.2)[0]
        if not (trickling := [sender for sender in trickling if sender not in answered]):
            break
        for sender in trickling:
            sender.sendall(b" ")
    assert not trickling
    for status, detail in map(answer, senders):
        assert (status, "32,768 bytes a second" in detail) == (422, True)


@pytest.mark.parametrize("path", ["/experiments", "/plan", "/ledgers", "/experiments/test/phases"])
def test_a_megabyte_of_faults_is_refused_in_little_memory(capped, path):
    body = json.dumps(dict.fromkeys(["metrics", "gamma", "weights"], [{}] * 100_000), separators=(",", ":"))
    refused(capped.http.post(path, content=body, headers=JSON), 422, "20,000 values")


@pytest.mark.slow
@pytest.mark.parametrize("packed", [False, True])
def test_many_bodies_at_the_limit_take_the_memory_of_a_few(small, packed):
    api, id = Api(small.http), f"many-{packed}"
    api.register(id, **NO_IDS)
    pairs = 8 * MIB // 22 - 1
    body = b"variant,value\n" + b"control,1\ntreatment,2\n" * pairs
    body, headers = (gzip.compress(body), GZIP) if packed else (body, {})
    api.send(body, id, headers=headers)
    before = peak(small)
    with ThreadPoolExecutor(30) as pool:
        responses = list(pool.map(lambda _: api.response(body, id, headers=headers), range(30)))
    codes = [response.status_code for response in responses]
    assert set(codes) <= {201, 503}
    assert 201 in codes
    assert ok(small.http.get(f"/experiments/{id}"))["units"] == 2 * pairs * (1 + codes.count(201))
    # Unpacked side by side, they would take several times as much.
    assert peak(small) - before < 150 * MIB
