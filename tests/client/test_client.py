"""The client against a real server."""

import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import polars as pl
import pytest

from alphaledger import Client
from alphaledger.client import connection, parts
from alphaledger.client.parts import mixed_units
from alphaledger.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unauthenticated, Unavailable
from alphaledger.schemas.design import Design
from alphaledger.tables.formats import text
from testkit.load import command
from testkit.postgres import free_port

ROWS = pl.DataFrame(
    {"unit": range(4000), "variant": ["a", "b"] * 2000, "paid": [1] * 400 + [0, 1] * 200 + [0] * 3200}
)
NO_IDS = {"columns": {"unit": None}, "feed": "batches"}
SUMMARIES = [{"variant": variant, "metric": "paid", "n": 500, "successes": 50} for variant in "ab"]


@pytest.fixture
def client(server):
    with Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def register(client):
    """Registers an experiment on a ledger of its own, and returns the name of both."""

    def register(**fields):
        name = client.create_ledger(uuid.uuid4().hex).name
        design = {"variants": ["a", "b"], "metrics": [{"name": "paid", "type": "proportion"}]}
        return client.register({"id": name, "ledger": name, **design, **fields}).id

    return register


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 20_000)
    monkeypatch.setattr(text, "BLOCK", 8_000)


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(connection, "time", type("Clock", (), {"sleep": (taken := []).append}))
    return taken


@pytest.fixture
def proxy(server):
    """Stands before the server. Each POST takes the next of `faults`: "lose" the answer, or a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            front.targets.append(self.path)
            fault = front.faults.pop(0) if front.faults and self.command == "POST" else None
            if isinstance(fault, int):
                answer = httpx.Response(fault, text="<h1>Hello</h1>")
            else:
                answer = server.http.request(
                    self.command, self.path, content=body, headers=dict(self.headers)
                )
            if fault != "lose":
                self.send_response(answer.status_code)
                self.send_header("Retry-After", "7")
                self.end_headers()
                self.wfile.write(answer.content)

        do_GET = do_DELETE = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{front.server_port}", server.token) as front.client:
            front.faults, front.targets = [], []
            yield front
        front.shutdown()


def test_importing_the_package_or_the_client_loads_nothing_heavy():
    program = (
        "import sys, alphaledger; assert 'httpx' not in sys.modules; "
        "alphaledger.Client; import alphaledger.cli;"
        "print({'numpy', 'scipy', 'polars', 'pyarrow', 'sqlalchemy', 'fastapi'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_an_experiment_runs_from_plan_to_credit(client, register):
    id = register()
    design = Design(id=id, ledger=id, variants=["a", "b"], metrics=[{"name": "paid", "type": "proportion"}])
    assert client.register(design).alpha == pytest.approx(0.05 / 21)
    assert client.plan(design, baseline={"mean": 0.1}, effect={"relative": 0.1}).units > 10_000
    assert client.update(id, owner="Dana").owner == "Dana"
    assert client.gate(id).verdict == "wait"
    result = client.ingest(id, ROWS).experiment.results[0]
    assert (result.control_mean, result.mean) == pytest.approx((0.1, 0.2))
    assert client.gate(id).launch
    assert [look.units for look in client.history(id)] == [4000]
    assert client.finalize(id).decision == "win"
    assert [entry.kind for entry in client.entries(id)] == ["register", "finalize"]
    assert client.ledger(id).discoveries == 1
    assert id in [ledger.name for ledger in client.ledgers()]


def test_phases_voiding_allocation_and_quantiles(client, register):
    id = register(
        metrics=[{"name": "paid"}, {"name": "median", "column": "paid", "type": "quantile", "quantile": 0.5}]
    )
    client.ingest(id, ROWS)
    assert client.allocation(id).leader == "b"
    assert [band.units for band in client.quantiles(id, "median").bands] == [2000, 2000]
    assert client.start_phase(id, {"a": 1, "b": 1}).phase == 2
    receipt = client.ingest(id, ROWS.with_columns(pl.col("unit") + 4000), phase=2)
    assert client.void(id, receipt.batch, "staging data").units == 4000
    assert [batch.status for batch in client.batches(id)] == ["counted", "voided"]


def test_tokens_are_created_confined_and_revoked(client, register, server):
    id, other = register(), register()
    issued = client.create_token("ci", "gate", [id])
    assert issued.id in [token.id for token in client.tokens()]
    with Client(server.url, issued.token + "\n") as ci:
        assert ci.gate(id).verdict == "wait"
        with pytest.raises((Forbidden, NotFound)):
            ci.gate(other)
        client.revoke_token(issued.id)
        with pytest.raises(Unauthenticated):
            ci.gate(id)


def test_lists_follow_their_pages(client):
    ledger = client.create_ledger(uuid.uuid4().hex).name
    assert client.update_ledger(ledger, alpha=0.1).alpha == 0.1
    ids = [
        client.register({"id": f"{ledger}-{n}", "ledger": ledger, "feed": "external"}).id for n in range(5)
    ]
    assert [item.id for item in client.experiments(ledger=ledger, limit=2)] == ids[::-1]


def test_every_kind_of_table_is_the_same_batch(client, register):
    id = register(**NO_IDS)
    assert not client.ingest(id, ROWS).repeated
    chunked = pl.concat([ROWS[:7], ROWS[7:]], rechunk=False)
    for table in (ROWS.to_pandas(), ROWS.to_arrow(), ROWS.to_dicts(), chunked.with_columns(secret=1)):
        receipt = client.ingest(id, table)
        assert (receipt.repeated, receipt.rows, receipt.experiment.units) == (True, 4000, 4000)
    assert client.ingest(id, ROWS, key="día 2").experiment.units == 8000


def test_a_key_used_for_other_rows_is_refused_at_the_first_part(client, register, small_parts):
    id = register(**NO_IDS)
    client.ingest(id, ROWS, key="monday")
    with pytest.raises(Invalid, match="used for batch 1,"):
        client.ingest(id, ROWS.with_columns(paid=pl.col("paid") + (pl.col("unit") == 3999)), key="monday")


@pytest.mark.parametrize("fields", [{}, NO_IDS], ids=["ids", "no ids"])
def test_an_interrupted_upload_finishes_as_one_look(client, register, small_parts, tmp_path, fields):
    id = register(**fields)
    ROWS.write_csv(path := tmp_path / "rows.csv")

    def interrupt(rows, fraction):
        if rows > 1500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.ingest(id, path, progress=interrupt)
    assert {batch.status for batch in client.batches(id)} == {"open"}
    assert client.experiment(id).units == 0
    shares = []
    receipt = client.ingest(id, path, progress=lambda rows, fraction: shares.append(fraction))
    assert (receipt.repeated, receipt.rows, receipt.experiment.units) == (False, 4000, 4000)
    assert receipt.experiment.looks == 1
    assert shares == sorted(shares)
    assert shares[-1] == 1
    client.finalize(id)
    assert client.ingest(id, path).repeated


@pytest.mark.parametrize("last", ["4000,b,maybe", "4000,c,1"], ids=["seen by the client", "by the server"])
def test_a_bad_last_row_is_named_and_leaves_nothing(client, register, small_parts, tmp_path, last):
    id = register()
    (path := tmp_path / "rows.csv").write_text(ROWS.write_csv() + last)
    with pytest.raises(Invalid, match=r"^row 4001, "):
        client.ingest(id, path)
    assert list(client.batches(id)) == []


def test_a_file_that_grows_while_it_is_read_is_refused(client, register, small_parts, tmp_path):
    id = register(**NO_IDS)
    ROWS.write_csv(path := tmp_path / "rows.csv")

    def grow(rows, fraction):
        with path.open("a") as file:
            file.write("1,a,1\n")

    with pytest.raises(Conflict, match="changed while"):
        client.ingest(id, path, progress=grow)
    assert list(client.batches(id)) == []


def test_an_upload_discarded_midway_is_not_counted_in_part(client, register, small_parts):
    id = register()

    def discard(rows, fraction):
        if len(parts := list(client.batches(id))) == 2 and rows < 2000:
            client.discard_upload(id, parts[0].upload)

    with pytest.raises(Conflict):
        client.ingest(id, ROWS, progress=discard)
    assert client.experiment(id).units == 0


def test_copies_are_skipped_on_request(client, register, small_parts):
    id = register()
    client.ingest(id, ROWS[:3000])
    with pytest.raises(Conflict):
        client.ingest(id, ROWS)
    receipt = client.ingest(id, ROWS, on_repeat="skip")
    assert (receipt.rows, receipt.skipped, receipt.experiment.units) == (1000, 3000, 4000)


def with_mixed_units(tmp_path, last=""):
    """Every fourth unit comes again, far below, in the other variant."""
    again = ROWS.gather_every(4).with_columns(variant=pl.lit("b"))
    (path := tmp_path / "rows.csv").write_text(pl.concat([ROWS, again]).write_csv() + last)
    return path


def test_units_in_two_variants_are_counted_over_the_whole_file(client, register, small_parts, tmp_path):
    id = register()
    with pytest.raises(Conflict, match=r'^1,000 units, such as "0", "4", .* add leave_out_mixed=True to'):
        client.ingest(id, with_mixed_units(tmp_path))
    assert list(client.batches(id)) == []


def test_units_in_two_variants_are_left_out_and_reported_once(register, proxy, small_parts, tmp_path):
    id, path = register(), with_mixed_units(tmp_path)
    receipt = proxy.client.ingest(id, path, leave_out_mixed=True)
    assert (receipt.rows, receipt.left_out, receipt.experiment.units) == (3000, 1000, 3000)
    assert "Left out 1,000 units" in str(receipt)
    posts = [target for target in proxy.targets if "observations" in target]
    assert len(posts) > 3
    assert [target.partition("left_out=")[2] for target in posts if "left_out" in target] == ["1000"]
    assert proxy.client.ingest(id, path, leave_out_mixed=True).repeated


def test_rows_keep_their_numbers_when_others_are_left_out(client, register, small_parts, tmp_path):
    with pytest.raises(Invalid, match=r"^row 5001, "):
        client.ingest(register(), with_mixed_units(tmp_path, "4001,c,1"), leave_out_mixed=True)


def test_leaving_out_needs_ids_and_a_unit_that_stays(client, register):
    with pytest.raises(Invalid, match="needs unit ids"):
        client.ingest(register(**NO_IDS), ROWS, leave_out_mixed=True)
    with pytest.raises(Invalid, match="every unit is in two variants"):
        client.ingest(register(), ROWS.with_columns(pl.col("unit") // 2), leave_out_mixed=True)


def test_a_unit_sent_before_in_another_variant_is_not_blamed_on_the_file(client, register, small_parts):
    client.ingest(id := register(), ROWS)
    with pytest.raises(Conflict, match=r"^in rows 1 to [\d,]+ alone: .* take its later rows out"):
        client.ingest(id, ROWS.with_columns(pl.col("variant").reverse()), leave_out_mixed=True)


def test_ids_that_share_a_hash_are_not_taken_for_one_unit(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda cells: pl.Series([0] * len(cells), dtype=pl.UInt64))
    frame = pl.DataFrame({"id": ["x", "y", "z", "z", "x"], "arm": ["a", "b", "a", "b", "a"]})
    assert mixed_units(lambda: frame.iter_slices(2), "id", "arm", ["a", "b"]).to_list() == ["z"]


@pytest.mark.parametrize(
    ("fields", "rows", "options", "in_python", "in_a_command"),
    [
        ({}, "1,a,1\n1,b,1", [], "leave_out_mixed=True", "--leave-out-mixed"),
        ({}, "1,a,1\n1,a,1", [], 'on_repeat="skip"', "--skip-repeats"),
        ({"feed": "snapshots"}, "1,a,1", [], "as_of", "--as-of"),
        ({"feed": "snapshots"}, "1,a,1", ["--as-of", "soon"], "as_of", "--as-of:"),
    ],
)
def test_a_refusal_names_the_option_of_the_interface_that_was_used(
    client, register, server, tmp_path, fields, rows, options, in_python, in_a_command
):
    id = register(**fields)
    (path := tmp_path / "rows.csv").write_text(f"unit,variant,paid\n{rows}")
    with pytest.raises(Refusal, match=in_python) as refusal:
        client.ingest(id, path)
    said = command(server, "ingest", id, path, *options).stderr
    assert in_a_command in said
    assert "=" not in said
    assert "?" not in said + str(refusal.value)


def test_the_same_snapshot_at_a_later_time_is_a_new_look(client, register, small_parts):
    id = register(feed="snapshots")
    client.ingest(id, ROWS, as_of="2025-01-01T00:00+02:00")
    receipt = client.ingest(id, ROWS, as_of="2025-01-02")
    assert (receipt.repeated, receipt.experiment.units, receipt.experiment.looks) == (False, 4000, 2)


def test_equal_summaries_need_a_key_to_say_what_they_are(client, register):
    id = register(feed="batches")
    client.summaries(id, SUMMARIES)
    with pytest.raises(Conflict, match="give a key"):
        client.summaries(id, pl.DataFrame(SUMMARIES))
    assert (
        client.summaries(
            id, [row | {"n": np.int64(500)} for row in SUMMARIES], key="tuesday"
        ).experiment.units
        == 2000
    )
    assert client.summaries(id, pl.DataFrame(SUMMARIES).to_pandas(), key="tuesday").repeated


def test_lost_answers_and_outages_store_each_row_once(register, proxy, pauses, small_parts):
    id = register(**NO_IDS)
    proxy.faults = ["lose", 503, None, 502, "lose", None, "lose"]
    receipt = proxy.client.ingest(id, ROWS)
    assert (receipt.repeated, receipt.rows, receipt.experiment.units) == (False, 4000, 4000)
    assert [pause > 7 for pause in pauses] == [False, True, True, False, False]
    proxy.faults = ["lose"]
    receipt = proxy.client.summaries(id, SUMMARIES)
    assert (receipt.repeated, receipt.experiment.units) == (False, 5000)


def test_every_write_whose_answer_is_lost_is_carried_out_once(client, register, proxy, pauses):
    id, name = register(), uuid.uuid4().hex
    batch = client.ingest(id, ROWS).batch
    proxy.faults = ["lose", None] * 5
    issued = proxy.client.create_token(name, "read")
    assert [token.id for token in client.tokens() if token.name == name] == [issued.id]
    assert proxy.client.create_ledger(name).name == name
    assert proxy.client.start_phase(id, [1, 3]).phase == 2
    assert proxy.client.void(id, batch, "staging data").units == 0
    proxy.client.finalize(id)
    assert len(client.experiment(id).phases) == 2
    assert (len(pauses), proxy.faults) == (5, [])


def test_two_calls_that_say_the_same_are_two_writes(client):
    name = uuid.uuid4().hex
    assert client.create_token(name, "read").id != client.create_token(name, "read").id


@pytest.mark.parametrize(
    ("status", "cause"), [(200, "did not answer as alphaledger"), (302, "302"), (500, "500")]
)
def test_an_answer_from_something_else_is_an_error(proxy, status, cause):
    proxy.faults = [status]
    with pytest.raises(Refusal, match=cause):
        proxy.client.finalize("any")


def test_retries_end_and_the_error_shows_no_secret(pauses):
    with Client(f"http://me:hidden@127.0.0.1:{free_port()}", "hidden", retries=2) as client:
        with pytest.raises(Unavailable, match=r"no answer from http://127\.0\.0\.1") as refusal:
            client.gate("any")
        assert "hidden" not in f"{refusal.value} {client!r}"
    assert len(pauses) == 2


@pytest.mark.parametrize("id", ["", "..", "a/gate", "a?x=1", "a#b"])
def test_an_id_cannot_reach_another_route(client, id):
    with pytest.raises((Invalid, NotFound)):
        client.experiment(id)


def test_results_show_as_a_table_in_which_names_stay_text(client, register):
    name = "<script>\x9b2J[red]"
    id = register(variants=["a", name])
    receipt = client.ingest(id, ROWS.with_columns(pl.col("variant").replace("b", name)))
    row = next(line for line in repr(receipt).splitlines() if line.startswith("paid"))
    assert row.split()[:6] == ["paid", "primary", r"<script>\x9b2J[red]", "10.0%", "20.0%", "+10.0"]
    assert row.split()[-2:] == ["+100%", "better"]
    assert "\x9b" not in str(receipt)
    assert "<td>&lt;script&gt;" in receipt._repr_html_()
    assert "<script" not in receipt._repr_html_()


def test_a_receipts_notes_stay_text_in_a_notebook(client, register):
    id = register(variants=["a", "<b>new</b>"])
    receipt = client.ingest(id, ROWS.with_columns(pl.col("variant").replace("b", "<B>NEW</B>")))
    assert "Read &quot;&lt;B&gt;NEW&lt;/B&gt;&quot; as" in receipt._repr_html_()
