"""From a plan to the advice to stop, on the command line and in the client."""

import json
from pathlib import Path

from alphaledger import Client
from testkit.dated import day
from tests.cli.test_commands import run  # noqa: F401

DESIGN = f"""
id: planned-by-date
ledger: null
variants: [a, b]
feed: snapshots
starts: {day(0)}
max_units: 1000
metrics:
  - {{name: paid, type: proportion}}
  - {{name: latency, role: guardrail, better: lower, margin: {{absolute: 2}}}}
"""
PLAN = "plan design.yaml --mean 0.1 --units-per-day 10000"


def test_a_plan_answers_both_ways_and_counts_a_guardrail(run):  # noqa: F811
    Path("design.yaml").write_text(DESIGN)
    code, out, _ = run(f"{PLAN} --duration 14d")
    assert code == 0
    assert '"duration": "28d"' in out
    assert 'leaves out the margin of "latency"' in out
    effect = json.loads(run(f"{PLAN} --duration 14d --json")[1])["effect"]["relative"]
    asked = f"{PLAN} --duration 14d --relative {effect * 1.001} --json"
    assert json.loads(run(asked)[1])["days"] == 14
    assert json.loads(run(f"{asked} --guardrail latency=300,90000")[1])["days"] > 70
    assert '"="' in run(f"{asked} --guardrail latency")[2]


def test_a_quantile_is_planned_from_two_of_todays(run):  # noqa: F811
    metric = "{name: p95, type: quantile, quantile: 0.95, better: lower}"
    Path("design.yaml").write_text(f"variants: [a, b]\nmetrics: [{metric}]")
    code, out, _ = run("plan design.yaml --quantile 0.9=700 --quantile 0.95=900 --relative 0.05")
    assert code == 0
    assert '5% in "p95"' in out


def test_status_and_the_client_show_the_outlook_once(run, server):  # noqa: F811
    Path("design.yaml").write_text(DESIGN.replace("max_units: 1000", "duration: 4w"))
    lines = (f"{n},{'ab'[n % 2]},{int(n % 20 < 2)},{300 + n // 2 % 9}\n" for n in range(2000))
    Path("users.csv").write_text("unit,variant,paid,latency\n" + "".join(lines))
    assert run("register design.yaml")[0] == 0
    assert "as-of" in run("ingest planned-by-date users.csv")[2].replace("_", "-")
    assert run(f"ingest planned-by-date users.csv --as-of {day(21)}")[0] == 0
    out = run("status planned-by-date")[1]
    assert "outlook for b: stop (its chance to pass by 2025-03-31 is under 1%)" in out
    assert out.count("its chance to pass") == 1
    with Client(server.url, server.token) as client:
        assert client.experiment("planned-by-date").outlook["b"].advice == "stop"
