"""Changing an experiment through the command, and so through the client."""

import io
import json
import re
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from alphaledger import Client
from alphaledger.errors import Moved
from testkit.api import summaries
from tests.cli.test_commands import DOCS, register, run  # noqa: F401

PAGE = (DOCS / "guide/change-a-design.md").read_text()


def week(number, n=4000):
    draw, treated = np.random.default_rng(number), np.arange(n) % 2
    bought = draw.binomial(1, 0.1 + 0.1 * treated)
    return pl.DataFrame(
        {
            "user": np.arange(n) + number * n,
            "variant": np.array(["control", "one_page"])[treated],
            "purchased": bought,
            "revenue": bought * draw.lognormal(4, 1, n).round(2),
            "latency": draw.normal(300, 40, n),
            "country": draw.choice(["DE", "FR", ""], n),
        }
    )


def test_the_walk_of_the_manual_works(run):  # noqa: F811
    design, script = re.findall(r"```(?:yaml|sh)\n(.*?)```", PAGE, re.DOTALL)
    Path("checkout.yaml").write_text(design.replace("id: checkout", "id: walk"))
    for number in 1, 2:
        week(number).write_csv(f"week{number}.csv")
    printed = []
    for line in script.replace(" checkout ", " walk ").replace(" checkout\n", " walk\n").splitlines():
        code, output, errors = run(line.removeprefix("alphaledger "))
        assert code == 0, errors
        printed.append(output)
    assert "walk: draft, 0 units, nothing drawn yet" in printed[0]
    assert 'added the secondary "revenue"' in printed[4]
    assert "lacks the 4,000 units" in printed[7]
    assert re.search(
        r'"purchased" in "one_page", by country: no difference.*\(empty\).*covers 4,000', printed[8], re.S
    )
    assert "finalized as win" in printed[9]
    assert re.search(r"amend +metrics.revenue.cap: 200", printed[10])


def test_an_edited_file_becomes_the_whole_design(run, register):  # noqa: F811
    id = register(metrics=[{"name": "paid"}, {"name": "old"}], feed="batches", owner="Dana")
    with Client() as client:
        client.summaries(id, summaries((900, 90), (900, 99), metric="paid", variants="ab"))
    fields = {"id": id, "ledger": id, "variants": ["a", "b"], "feed": "batches"}
    Path("new.json").write_text(json.dumps(fields | {"metrics": [{"name": "paid"}, {"name": "new"}]}))
    view = json.loads(run(f"amend {id} new.json --json")[1])
    assert ([metric["name"] for metric in view["metrics"]], view["owner"]) == (["paid", "new"], None)
    assert run(f"amend {id} new.json")[1] == "Nothing changed.\n"
    for options, cause in [
        ("--set metrics.paid.cap=1", '"follows"'),
        ("--set metrics.piad.cap=1", "new, paid"),
        ("--set owner", "FIELD=VALUE"),
        ("--add-metric '{name: x'", "expected"),
        ("", "either"),
    ]:
        code, _, errors = run(f"amend {id} {options}")
        assert (code, cause in errors) == (2, True), errors


def test_phases_voids_and_comparisons(run, register):  # noqa: F811
    id = register(variants=["a", "b", "c"], feed="batches")
    with Client() as client:
        client.summaries(id, summaries((900, 90), (900, 99), (900, 400), metric="paid", variants="abc"))
    assert re.search(r"paid +c +b .* better", run(f"compare {id}")[1])
    assert re.search(r"2 .* 50% +0% +50% +0\n", run(f"phase {id} a=50 c=50")[1])
    assert re.search(r"2 .* 80% +10% +10% +0\n", run(f"phase {id} 8 1 1 --correct 2")[1])
    assert run(f"phase {id} a=1 2")[0] == 2
    assert "voided: bots" in run(f"void {id} 1 --reason bots")[1]
    assert "voided" in run(f"batches {id}")[1]


def test_drafts_are_listed_by_owner_and_deleted(run, register):  # noqa: F811
    id = register(draft=True, owner="Ines")
    assert (id in run("list --owner Ines --draft")[1], id in run("list --owner Ines --no-draft")[1]) == (
        True,
        False,
    )
    assert f"alphaledger start {id}" in run(f"finalize {id}")[2]
    assert (run(f"delete {id}")[0], run(f"status {id}")[0]) == (0, 2)


def test_a_decision_rests_on_what_was_seen(run, register, monkeypatch):  # noqa: F811
    id = register()
    with Client() as client:
        _, etag = client.with_etag(id)
        client.update(id, duration=timedelta(days=14))
        with pytest.raises(Moved):
            client.finalize(id, if_match=etag)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert [run(f"finalize {id} --confirm")[0] for _ in "ny"] == [2, 0]
