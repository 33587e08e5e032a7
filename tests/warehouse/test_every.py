"""A source that only says where the events are: what it serves, skips and refuses."""

import json
import random
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from alphaledger.cli import main
from alphaledger.errors import Conflict, Invalid
from alphaledger.warehouse import read_source, sync, sync_all
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START

NOW = START + 60 * DAY
REVENUE = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}
LOG = {"table": "log.parquet", "unit": "user", "time": "at"}
ASSIGNMENTS = {"table": "units.parquet", "unit": "user", "variant": "arm", "time": "at"}
UNITS = [(i, "ab"[i % 2], START) for i in range(8)]
ORDERS = [(i, "order", START + DAY, str(10 * i)) for i in range(8)]


class Company:
    """Experiments under a tag of their own, with one table of assignments and one log of events."""

    def __init__(self, client, folder):
        self.client, self.folder, self.tag, self.units = client, folder, uuid4().hex, []
        self.source = {
            "assignments": ASSIGNMENTS | {"experiment": "test"},
            "events": {name: LOG | {"event": "name"} for name in ("order", "view", "cart")},
            "only": {"tag": self.tag},
            "folder": str(folder),
        }
        self.log(ORDERS)

    def log(self, events):
        self._write("log", "user name at total", events)

    def _write(self, name, columns, rows):
        table = pa.table(dict(zip(columns.split(), zip(*rows, strict=True), strict=False)))
        pq.write_table(table, self.folder / f"{name}.parquet")

    def start(self, events=REVENUE, units=UNITS, metric=None, **design):
        metrics = [{"name": "x", "events": events} | (metric or {})]
        id = shop.register(self.client, metrics, variants=["a", "b"], tags=[self.tag], **design)
        self.units += [(*unit, id) for unit in units]
        self._write("units", "user arm at test", self.units)
        return id

    def sync(self, id, as_of=NOW, **changes):
        return sync(self.source | changes, self.client, experiment=id, as_of=as_of).experiment

    def sync_all(self, **changes):
        return {x.experiment: x for x in sync_all(self.source | changes, self.client, as_of=NOW).experiments}


@pytest.fixture
def company(client, tmp_path):
    return Company(client, tmp_path)


def means(experiment):
    return experiment.results[0].control_mean, experiment.results[0].mean


def blocks(experiment):
    return " ".join(f"{flag.check}: {flag.detail}" for flag in experiment.health if flag.blocks)


@pytest.mark.usefixtures("totals_only")
def test_one_source_syncs_what_it_can_serve_and_says_why_not_the_rest(company, client):
    broken = company.start(REVENUE | {"value": "tip"})
    first, second = company.start(), company.start(units=UNITS[:4], feed="snapshots")
    posted, finalized = company.start(), company.start()
    client.ingest(posted, [{"unit": 1, "variant": "a", "x": 1}])
    client.finalize(finalized, invalid="Never ran")
    skipped = {
        posted: "posted as rows",
        company.start({"event": "refund", "window": "7d"}): 'needs the event "refund"',
        company.start(None): "not defined by events",
        client.register({"id": company.tag, "feed": "external", "tags": [company.tag]}).id: "must state",
        company.start(units=[]): "no units",
    }
    outcomes = company.sync_all()
    assert outcomes.keys() == {broken, first, second, *skipped}
    assert (outcomes[broken].status, 'no column "tip"' in outcomes[broken].reason) == ("failed", True)
    assert [means(client.experiment(id)) for id in (first, second)] == [(30, 40), (10, 20)]
    for id, words in skipped.items():
        assert (outcomes[id].status, words in outcomes[id].reason) == ("skipped", True), outcomes[id].reason
    assert client.experiment(posted).units == 1


@pytest.mark.usefixtures("totals_only")
def test_the_command_exits_2_if_one_failed_and_a_dry_run_sends_nothing(company, server, monkeypatch, capsys):
    def command(*options):
        with pytest.raises(SystemExit) as stop:
            main(["sync", str(company.folder / "source.yaml"), "--url", server.url, *options])
        return stop.value.code, *capsys.readouterr()

    monkeypatch.setenv("ALPHALEDGER_TOKEN", server.token)
    (company.folder / "source.yaml").write_text(yaml.safe_dump(company.source | {"folder": "."}))
    early = company.start()
    code, printed, _ = command("--dry-run")
    assert (code, "SELECT" in printed, company.client.experiment(early).units) == (0, True, 0)
    assert command()[:2] == (0, f"{early}  synced  8 units\n")
    broken, late = company.start(REVENUE | {"value": "tip"}), company.start()
    code, printed, errors = command("--json")
    assert (code, errors) == (2, f"error: 1 of 3 experiments failed: {broken}\n")
    assert [each["status"] for each in json.loads(printed)["experiments"]] == ["synced", "failed", "synced"]
    assert json.loads(command("--json", "--experiment", late)[1])["sent"] == 8


@pytest.mark.usefixtures("totals_only")
def test_an_experiment_may_move_from_a_source_of_its_own_to_the_shared_one(company):
    id = company.start()
    own = {
        "experiment": id,
        "assignments": ASSIGNMENTS | {"where": {"test": id}},
        "metrics": {"x": LOG | {"where": {"name": "order"}, "value": "total", "aggregate": "sum"}},
        "folder": company.folder,
    }
    assert means(sync(own, company.client, as_of=NOW - DAY).experiment) == means(company.sync(id)) == (30, 40)
    own["metrics"]["x"]["window"] = "14d"
    with pytest.raises(Invalid, match=r"metrics\.x\.window: the design's definition has 7d"):
        sync(own, company.client)


@pytest.mark.usefixtures("totals_only")
def test_a_source_that_names_the_table_cannot_drop_a_filter_or_a_delay(company):
    company.log([*ORDERS, *((i, "order", START, "1000") for i in range(8))])
    id = company.start(REVENUE | {"delay": "1d", "where": {"total": {"gte": 40}}})
    metrics = {"x": LOG | {"value": "total", "aggregate": "sum"}}
    assert means(company.sync(id, events={}, metrics=metrics)) == (25, 30)


def test_a_table_with_a_row_for_each_unit_serves_a_definition_too(company):
    id = company.start(metric={"column": "user"})
    assert means(company.sync(id, events={})) == (3, 4)


@pytest.mark.usefixtures("totals_only")
def test_the_table_of_every_step_is_pinned(company):
    company.log([(i, name, START, "1") for i in range(8) for name in ("view", "order")])
    id = company.start({"steps": ["view", "order"], "window": "7d"})
    company.sync(id)
    with pytest.raises(Conflict, match="after"):
        company.sync(id, events=company.source["events"] | {"view": LOG})


@pytest.mark.usefixtures("totals_only")
def test_retention_closes_when_its_day_has_passed(company):
    company.log([(i, "view", START + (6.9, 7, 7.9, 8)[i // 2] * DAY, "") for i in range(8)])
    id = company.start({"event": "view", "delay": "7d", "window": "1d"})
    still_open = company.sync(id, START + 8.9 * DAY)
    assert (still_open.metrics[0].window, still_open.results[0].units) == (8 * DAY, 0)
    assert means(company.sync(id, START + 9.1 * DAY)) == (0.5, 0.5)


@pytest.mark.parametrize("cell", ["n/a", float("nan")])
@pytest.mark.usefixtures("totals_only")
def test_a_value_that_cannot_be_compared_holds_the_metric_unless_its_event_does_not_count(company, cell):
    orders = [(*order[:3], type(cell)(order[3])) for order in ORDERS]
    events = {"event": "order", "where": {"total": {"lt": 25}}, "window": "7d"}
    company.log([*orders, (3, "view", START, cell), (3, "order", START - DAY, cell)])
    id = company.start(events)
    assert means(company.sync(id)) == (0.5, 0.25)
    company.log([*orders, (3, "order", START, cell)])
    queried = {"order": LOG | {"table": None, "query": "SELECT * FROM 'log.parquet'"}}
    for changes in {}, {"events": queried}:
        [flag] = company.sync(company.start(events), **changes).health
        assert (flag.check, flag.blocks) == ("invalid_values", True)
        assert f'1 unit: "total" holds "{cell}"' in flag.detail


@pytest.mark.usefixtures("totals_only")
def test_a_whole_number_matches_however_it_was_written(company):
    company.log([(i, "order", START, ("10", "10.0", "010", "10.5")[i // 2]) for i in range(8)])
    id = company.start({"event": "order", "where": {"total": 10}, "window": "7d"})
    assert means(company.sync(id)) == (0.5, 0.5)


@pytest.mark.parametrize("steps", [["cart", "order"], ["order", "cart"]])
@pytest.mark.usefixtures("totals_only")
def test_a_funnel_with_a_step_that_never_comes_says_so_and_has_no_value(company, steps):
    id = company.start({"steps": steps, "window": "7d"}, ledger="default")
    experiment = company.sync(id)
    assert means(experiment) == (None, None)
    assert 'never had an event "cart"' in blocks(experiment)
    assert experiment.gates["b"].verdict == "wait"
    particulars = {id: {"metrics": {"x": {"trusted": ["a", "b"]}}}}
    assert means(company.sync(id, experiments=particulars)) == (0, 0)
    shared = {"x": {"trusted": ["a", "b", "another's"]}, "unused": {"trusted": ["c"]}}
    assert means(company.sync(id, metrics=shared)) == (0, 0)


@pytest.mark.parametrize(
    "events",
    [{"steps": ["view", "order"], "window": "1d"}, {"event": "view", "delay": "30d", "window": "1d"}],
)
def test_a_gap_in_an_early_step_or_a_late_window_blocks_until_it_is_filled_or_trusted(company, events):
    rng, delay = random.Random(1), 30 * DAY if "delay" in events else 0 * DAY
    units = [(i, "ab"[i % 2], START + rng.random() * 20 * DAY) for i in range(6000)]
    views = [(i, "view", at + delay + rng.random() * DAY / 2, "") for i, _, at in units if rng.random() < 0.5]
    orders = [(i, "order", at + DAY / 4, "") for i, _, at, _ in views]
    id, gap = company.start(events, units), {(START + delay + day * DAY).date() for day in (10, 11)}
    company.log([view for view in views if view[2].date() not in gap] + orders)
    assert "stale_source" in blocks(company.sync(id))
    trusting = company.source["events"] | {"view": LOG | {"event": "name", "trusted": sorted(gap)}}
    with pytest.raises(Conflict, match="have an admin allow it"):
        company.sync(id, events=trusting)
    company.client.override(id, "source", "The site was down")
    assert not blocks(company.sync(id, events=trusting))
    company.log(views + orders)
    assert not blocks(company.sync(id))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"assignments": ASSIGNMENTS}, "assignments.experiment"),
        ({"assignments": ASSIGNMENTS | {"experiment": "test", "where": {"test": "a"}}}, "leave it out"),
        ({"assignments": ASSIGNMENTS | {"experiment": "test", "where": {"age": {"gt": 1}}}}, "query"),
        ({"assignments": ASSIGNMENTS | {"experiment": "test", "time": None}}, '"time"'),
        ({"events": {"*": LOG}}, "tells its events apart"),
        ({"events": {"order": LOG | {"aggregate": "sum"}}}, "unknown field"),
        ({"events": {"order": LOG | {"trusted": ["control"]}}}, "not a day"),
        ({"phase_starts": {2: START}}, 'under "experiments"'),
        ({"experiment": "one", "only": {"tag": "web"}}, "names no"),
    ],
)
def test_a_source_that_is_ambiguous_is_refused(changes, words):
    with pytest.raises(Invalid, match=words):
        read_source({"assignments": ASSIGNMENTS | {"experiment": "test"}, "events": {"order": LOG}} | changes)
