"""Tables of events and exposures on their way into the log."""

import gzip
import hashlib
import io
import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pytest

from alphaledger.db.schema import answers, events
from alphaledger.errors import Unavailable
from alphaledger.events import log, store, unknown_tokens
from alphaledger.events.intake import EventRequest, Intake, read_events
from alphaledger.events.refused import of_table
from alphaledger.people.access import digest
from alphaledger.server import retention
from alphaledger.tables.body import Body
from testkit.api import design, ok, refused, summaries
from testkit.server import TOKEN
from tests.events.feed import BOUGHT, DAY, HOUR, START, event, exposure, on_sqlite, sums

JSON = {"Content-Type": "application/json"}
AT = "2026-03-02T00:00:00Z"


def plain(rows):
    """Without the properties that are empty."""
    return [(*row[:3], {k: v for k, v in json.loads(row[3] or "{}").items() if v}) for row in rows]


def written(frame, form):
    body = io.BytesIO()
    getattr(frame, f"write_{form}")(body)
    return body.getvalue()


@pytest.mark.parametrize(
    ("form", "media_type"),
    [
        ("csv", "text/csv"),
        ("json", "application/json"),
        ("ndjson", "application/x-ndjson"),
        ("parquet", "application/vnd.apache.parquet"),
        ("ipc_stream", "application/vnd.apache.arrow.stream"),
        ("excel", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ],
)
@on_sqlite
def test_every_format_gives_the_same_events_with_their_properties(feed, form, media_type):
    frame = pl.DataFrame(
        {
            "unit": [7, 8],
            "event": ["order", "visit"],
            "time": [AT, AT],
            "total": [12.5, None],
            "a/b": ["é", "x"],
        }
    )
    headers = {"Content-Type": media_type, "Content-Encoding": "gzip"}
    assert ok(feed.post("/events", gzip.compress(written(frame, form)), headers), 201)["stored"] == 2
    assert plain(feed.stored()) == [
        ("7", "order", START, {"total": "12.5", "a/b": "é"}),
        ("8", "visit", START, {"a/b": "x"}),
    ]


@on_sqlite
def test_the_shortcut_for_a_few_json_rows_reads_as_the_reader_of_tables_does(feed):
    feed.register()
    draw = random.Random(1)
    cells = {
        "unit": ["u1", " u1 ", 7, 7.0, True, "", None, "x" * 1001],
        "event": ["order", "visit ", 3, ""],
        "time": [
            AT,
            "2026-03-02 01:00:00.5+01:00",
            "2026-03-02T00:00:00",
            "2026-03-02",
            "2026-13-02T00:00:00Z",
            5,
        ],
        "total": [1, 2.5, "3", "1,200.50", "n/a", True, None, "", 1e200, 1e-7],
        "Plan": ["pro", " pro", 1.0, False, [1], None],
        " Time ": ["noon"],
    }
    taken = 0
    for _ in range(150):
        row = {
            name: draw.choice(values[:3] if draw.random() < 0.7 else values) for name, values in cells.items()
        }
        body = json.dumps([row if draw.random() < 0.1 else dict(list(row.items())[:-1])]).encode()
        short = feed.post("/events", body, JSON)
        long = feed.post("/events", gzip.compress(body), JSON | {"Content-Encoding": "gzip"})
        assert short.json() == long.json()
        taken += short.is_success
    stored = plain(feed.stored())
    assert stored[::2] == stored[1::2]
    assert 50 < taken < 140


@on_sqlite
def test_one_json_object_is_one_event(feed):
    ok(feed.http.post("/events", json=event(time=AT)), 201)
    refused(feed.http.post("/events?phase=1", json=event(time=AT)), 422, "unknown query parameter")
    assert feed.stored() == [("u1", "order", START, None)]


@on_sqlite
def test_a_spreadsheets_decimal_commas_and_headers_are_understood(feed):
    feed.events("\ufeffUnit;Event;Time;total;version\r\nu1;order;02.03.2026 00:00;1.234,5;1.10\r\n".encode())
    assert plain(feed.stored()) == [("u1", "order", START, {"total": "1234.5", "version": "1.10"})]


@on_sqlite
def test_a_property_is_found_however_its_header_is_spelt(feed):
    metric = {"event": "order", "value": "order-Total", "aggregate": "sum", "window": "1d"}
    feed.register(metrics=[{"name": "revenue", "events": metric}])
    feed.expose([exposure()])
    feed.events([event(**{"Order Total": "1,200.50"}), event(order_total=2)])
    ok(feed.http.post("/events", json=event(time=AT, ORDER_TOTAL=30)))
    refused(feed.http.post("/events", json=event(time=AT, Total=1, total=2)), 422, "differs")
    assert sums(feed.refreshed(), "revenue") == [1232.5, 0]


@on_sqlite
def test_an_event_with_only_a_date_follows_an_exposure_of_that_day(feed):
    feed.register()
    feed.events("unit,event,time\nu1,order,2026-03-02\n")
    feed.expose("unit,variant,time\nu1,control,2026-03-02\n")
    assert feed.stored("exposures")[0][2] == START
    assert START + 23 * HOUR < feed.stored()[0][2] < START + DAY


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (",order,2026-03-02,1", ['"unit"', "empty"]),
        ("u2,,2026-03-02,1", ['"event"', "empty"]),
        ("u2,order,soon,1", ['"time"', "not a time"]),
        ("u2,order,2072-03-02,1", ['"time"', "future"]),
        ("u2,order,1969-03-02,1", ['"time"', "before 1970"]),
        ("u2,order,2026-03-02 11:30:00 BST,1", ['"time"', "offset"]),
        (f"u2,{'e' * 201},2026-03-02,1", ['"event"', "longer"]),
    ],
)
def test_a_table_with_a_bad_row_is_refused_whole_and_the_reason_is_kept(feed, bad, words):
    feed.register()
    for _ in range(2):
        response = feed.post("/events", f"unit,event,time,total\nu1,order,2026-03-02,5\n{bad}\n")
        refused(response, 422, "row 2", *words)
    assert feed.stored() == []
    [refusal] = feed.arrivals()["refusals"]
    assert (refusal["reason"], refusal["count"]) == (f"/events: {response.json()['detail']}", 2)


@pytest.mark.parametrize("microseconds", [-(2**62), 2**62])
@on_sqlite
def test_a_time_beyond_any_calendar_is_refused(feed, microseconds):
    frame = pl.DataFrame([event()]).with_columns(time=pl.lit(microseconds).cast(pl.Datetime("us", "UTC")))
    response = feed.post("/events", written(frame, "parquet"), {"Content-Type": "application/parquet"})
    refused(response, 422, "row 1", '"time"')


@on_sqlite
def test_no_definition_or_design_changes_what_is_stored(feed):
    feed.register()
    ok(feed.http.put("/library/coupons", json={"event": "order", "value": "coupon", "aggregate": "sum"}))
    sent = {"total": "$19.99", "coupon": "SPRING"}
    feed.events([event(**sent)])
    ok(feed.http.post("/events", json=event(time=AT, **sent)))
    ok(feed.http.post("/v1/track", json={"userId": "u1", "event": "order", "properties": sent}))
    assert [row[3] for row in plain(feed.stored())] == [sent] * 3
    assert feed.reasons() == []


@pytest.mark.parametrize(
    ("separator", "totals", "expected"),
    [
        (",", ["1,200", "34.5"], 1234.5),
        (",", ["1,200,000", "1,200"], 1201200),
        (",", ["12,5", "1.200"], 1212.5),
        (",", ["1 200", "−3"], 1197),
        (";", ["12,5", "1.200"], 1212.5),
        (";", ["1.200.000", "1.200"], 1201200),
        (";", ["12.5", "1.200"], 13.7),
    ],
)
@on_sqlite
def test_numbers_with_marks_are_right_though_their_metric_comes_later(feed, separator, totals, expected):
    rows = [event(total=total) for total in totals] + [event(name="quote", total="on request")]
    feed.events(pl.DataFrame(rows).write_csv(separator=separator))
    feed.register()
    feed.expose([exposure()])
    assert sums(feed.refreshed(), "revenue") == [expected, 0]


@on_sqlite
def test_text_that_looks_like_a_number_is_kept_and_an_ambiguous_file_is_refused(feed):
    feed.events([event(sizes="1,2", phone="555 123 456")])
    ok(feed.http.post("/events", json=event(time=AT, sizes="100,200")))
    first, second = (row[3] for row in plain(feed.stored()))
    assert (first["sizes"], first["phone"], second["sizes"]) == ("1,2", "555 123 456", "100,200")
    refused(feed.post("/events", [event(total="35"), event(total="1,200")]), 422, "row 2", "ambiguous")
    refused(feed.post("/events", f"unit;event;time;total\nu1;order;{AT};1.200\n"), 422, "ambiguous")


def test_an_id_seen_before_is_skipped_and_counted(feed):
    first = [event(id="a"), event(id="b"), event(id="a", unit="other"), event(id=None), event(id=None)]
    assert feed.events(first) == {"stored": 4, "skipped": 1}
    assert feed.events([event(id="b", time=START + DAY), event(id="c")]) == {"stored": 1, "skipped": 1}
    assert ok(feed.post("/events", [event(id="c")]), 200) == {"stored": 0, "skipped": 1}
    assert {row[0] for row in feed.stored()} == {"u1"}


def request_of(rows, key=None):
    body = Body(pl.DataFrame(rows).write_csv().encode(), "text/csv")
    return EventRequest(TOKEN, body, read_events, partial(of_table, None), "/events", key)


def test_processes_know_of_one_anothers_ids(feed):
    sent = [[event(id=str(number)) for number in range(start, start + 20)] for start in range(0, 400, 10)]

    def process(first):
        intake = Intake(feed.service)
        return [intake.take([request_of(rows)])[0] for rows in sent[first::4]]

    with ThreadPoolExecutor(4) as pool:
        outcomes = [each for own in pool.map(process, range(4)) for each in own]
    assert sum(each.stored for each in outcomes) == len(feed.stored()) == 410


def test_large_and_small_requests_at_once_each_count_once(feed):
    def send(number):
        rows = [event(f"u{number // 2}")] * (3000 if number % 4 < 2 else 1)
        return feed.post("/events", rows, {"Idempotency-Key": str(number // 2)}).json()["stored"]

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(send, range(16))) == len(feed.stored()) == 4 * 3001


def test_requests_that_share_a_commit_fare_as_each_would_alone(feed):
    requests = [
        request_of([event(id="a")]),
        request_of([event(id="a"), event(id="b")]),
        request_of([event(unit="")]),
        request_of([event()])._replace(secret="wrong"),
        request_of([event()], key="k"),
        request_of([event()], key="k"),
        request_of([event(unit="u2")], key="k"),
    ]
    outcomes = [getattr(each, "status", each) for each in Intake(feed.service).take(requests)]
    assert outcomes == [(1, 0), (1, 1), 422, 401, (1, 0), (0, 1), 422]
    assert len(feed.stored()) == 3


def test_an_idempotency_key_makes_a_retry_safe_without_ids(feed):
    key = {"Idempotency-Key": "k"}
    assert ok(feed.post("/events", [event(), event()], key), 201)["stored"] == 2
    assert ok(feed.post("/events", [event(), event()], key), 200) == {"stored": 0, "skipped": 2}
    refused(feed.post("/events", [event()], key), 422, "another body")
    other = key | feed.token("events")
    assert ok(feed.post("/events", [event(), event()], other), 200) == {"stored": 0, "skipped": 2}
    assert ok(feed.post("/events", [event()], key | feed.token("events")), 201)["stored"] == 1


@pytest.mark.storage
def test_a_key_is_stored_with_its_rows_or_not_at_all(feed, monkeypatch):
    def fail(*_):
        raise Unavailable("the database went away")

    key = {"Idempotency-Key": "k"}
    with monkeypatch.context() as patch:
        patch.setattr(store, "add", fail)
        refused(feed.post("/events", [event()], key), 503)
    assert ok(feed.post("/events", [event()], key), 201) == {"stored": 1, "skipped": 0}
    refused(feed.post("/events", [event(unit="u2")], key), 422, "another body")


@pytest.mark.storage
def test_a_key_that_reaches_several_processes_at_once_stores_one_body(feed):
    def send(number):
        return Intake(feed.service).take([request_of([event(unit=f"u{number}")], key="k")])[0]

    with ThreadPoolExecutor(4) as pool:
        outcomes = [getattr(each, "status", 201) for each in pool.map(send, range(4))]
    assert (sorted(outcomes), len(feed.stored())) == ([201, 422, 422, 422], 1)


def test_a_retry_counts_once_after_its_key_has_expired(feed, clock):
    key = {"Idempotency-Key": "k"}
    ok(feed.post("/events", [event(), event()], key), 201)
    clock.time += 2 * DAY
    retention.sweep(feed.service)
    with feed.service.database.read() as connection:
        assert not connection.execute(answers.select()).all()
    assert ok(feed.post("/events", [event(), event()], key), 200) == {"stored": 0, "skipped": 2}


def test_a_retry_of_a_request_that_release_0_2_0_stored_counts_once(feed):
    """That release stored the rows without ids, and two hashes of the key in the place of their ids."""
    first = request_of([event(), event()])
    Intake(feed.service).take([first])
    alone = f"\0{digest(TOKEN)} /events k"
    with_body = hashlib.sha256(alone.encode() + b"\n" + first.body.data).hexdigest()
    with feed.service.database.write() as connection:
        keys = log._salted(log._hashed([alone, with_body]), store.reserve(connection, 0).salt)
        for position, key in enumerate(keys, 1):
            connection.execute(events.update().where(events.c.position == position).values(key=key))
    assert Intake(feed.service).take([first._replace(key="k"), first._replace(key="new")]) == [(0, 2), (2, 0)]


def test_an_old_file_is_known_again_by_any_process(feed):
    days = [[event(time=START - day * DAY, id=f"{day}-{n}") for n in range(1000)] for day in range(8)]
    for rows in days:
        feed.events(rows)
    assert feed.events(days[0]) == {"stored": 0, "skipped": 1000}
    assert Intake(feed.service).take([request_of(days[1])]) == [(0, 1000)]


def test_the_stored_hash_never_changes():
    # The first 12 bytes of XXH3-128 of no input, from xxHash's own test vectors.
    assert log._hashed([""]).tobytes().hex() == "99aa06d3014798d86001c324"


def test_exposures_need_a_running_experiment_with_an_events_feed_and_its_variants(feed):
    feed.register()
    feed.register("rows", feed="batches", metrics=[{"name": "value"}])
    path = "/experiments/test/exposures"
    refused(feed.post(path, [exposure(), exposure(variant="B")]), 422, "row 2", "(control, treatment)")
    refused(feed.post("/experiments/nope/exposures", [exposure()]), 404)
    refused(feed.post("/experiments/rows/exposures", [exposure()]), 409, '"feed": "events"')
    refused(feed.http.post("/experiments/rows/refresh"), 409, "no events feed")
    refused(feed.response(summaries((9, 1), (9, 2), metric="bought"), as_of=AT), 409, "/exposures")
    feed.finalize()
    refused(feed.post(path, [exposure()]), 409, "finalized")
    assert feed.stored("exposures") == []


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"metrics": [{"name": "value"}]}, '"use" a definition'),
        ({"trusted": {"nope": ["control"]}}, "not a metric"),
        ({"trusted": {"bought": ["Monday"]}}, "neither a day"),
        ({"feed": "batches", "lateness": "1h"}, '"feed": "events"'),
    ],
)
@on_sqlite
def test_a_design_that_events_cannot_feed_is_refused(feed, fields, word):
    whole = design(**{"feed": "events", "metrics": [BOUGHT]} | fields)
    refused(feed.http.post("/experiments", json=whole), 422, word)


@on_sqlite
def test_an_events_token_sends_and_reads_nothing(feed):
    feed.register()
    app = feed.token("events")
    ok(feed.post("/events", [event()], app), 201)
    assert ok(feed.post("/experiments/test/exposures", [exposure()], app)) == {"stored": 1, "skipped": 0}
    assert "treatment" not in feed.post("/experiments/test/exposures", [exposure(variant="B")], app).text
    for path in "/events", "/experiments", "/experiments/test", "/experiments/test/gate", "/library":
        refused(feed.http.get(path, headers=app), 403)
    refused(feed.http.post("/experiments/test/refresh", headers=app), 403)
    refused(feed.http.delete("/units/u1", headers=feed.token("write")), 403)
    for scope in "gate", "read":
        refused(feed.post("/events", [event()], feed.token(scope)), 403, '"events"')


def test_a_token_tied_to_a_ledger_reaches_neither_shared_events_nor_other_experiments(feed):
    ok(feed.http.post("/ledgers", json={"name": "own"}))
    feed.register("mine", ledger="own")
    feed.register("theirs")
    tied = feed.token("admin", ledgers=["own"])
    ok(feed.post("/experiments/mine/exposures", [exposure()], tied), 201)
    for action in "exposures", "refresh":
        answers = [
            feed.post(f"/experiments/{id}/{action}", [exposure()], tied) for id in ("theirs", "nobody")
        ]
        assert answers[0].text == answers[1].text.replace("nobody", "theirs")
    refused(feed.post("/events", [event()], tied), 403, "shares")
    refused(feed.http.post("/v1/track", json={"userId": "u", "event": "order"}, headers=tied), 403)
    refused(feed.http.get("/events", headers=tied), 403)
    refused(feed.http.delete("/units/u1", headers=tied), 403)


@pytest.mark.parametrize("changed", [{"events_per_second": 1}])
@on_sqlite
def test_each_events_token_has_a_rate_limit_and_a_small_limit_on_size(feed):
    app, other = feed.token("events"), feed.token("events")
    ok(feed.post("/events", [event()] * 500, app), 201)
    refused(response := feed.post("/events", [event()], app), 429, "1 events a second")
    assert 400 < int(response.headers["Retry-After"]) <= 490
    ok(feed.post("/events", [event()], other), 201)
    for _ in range(2):
        feed.events([event()] * 500)
    bomb = gzip.compress(b"unit,event,time\n" + b"u,e,2026-03-02\n" * 400_000)
    refused(feed.post("/events", bomb, other | {"Content-Encoding": "gzip"}), 413)
    refused(feed.post("/events", iter([b"x" * 2**20] * 6), other), 413, "5,242,880")
    assert len(feed.stored()) == 1501


def test_a_team_sees_what_has_arrived_and_what_has_not(feed, clock):
    feed.register()
    feed.events([event(name="Order", time=START + HOUR)] * 400)
    feed.events([event(name="Order"), event(name="visit")])
    feed.expose([exposure(), exposure()])
    seen = feed.arrivals()
    assert [(e["event"], e["count"], e["last_time"], e["experiments"]) for e in seen["events"]] == [
        ("order", 0, None, ["test"]),
        ("Order", 401, "2026-03-02T01:00:00Z", []),
        ("visit", 1, AT, []),
    ]
    assert seen["events"][1]["last_received"] == "2026-03-05T00:00:00Z"
    assert [(e["variant"], e["count"]) for e in seen["exposures"]] == [("control", 2), ("treatment", 0)]


def test_only_the_latest_reasons_for_refusal_are_kept_and_none_quotes_a_stranger(feed, clock):
    feed.post("/events", [event(time="from a stranger")], {"Authorization": "Bearer wrong"})
    assert feed.reasons() == [f"/events: {unknown_tokens.REASON}"]
    for number in range(105):
        clock.time += HOUR
        feed.post("/events", [event(time=f"bad {number}")])
    assert len(reasons := feed.reasons()) == 100
    assert "bad 104" in reasons[0]
