"""The commands that call the service, against a real server."""

import csv
import io
import json
import re
import shlex
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import polars as pl
import pytest
import typer

from alphaledger import Client
from alphaledger.cli import app, main
from alphaledger.cli.output import warn
from alphaledger.client import connection
from testkit.postgres import free_port
from testkit.server import Server

DOCS = Path(__file__).parents[2] / "docs"


def rows(gain, treatment="b"):
    """4,000 units: 20% pay in the control, and `gain` more in the treatment."""
    paid = [int(n // 2 < round(2000 * (0.2 + gain * (n % 2)))) for n in range(4000)]
    return pl.DataFrame({"unit": range(4000), "variant": ["a", treatment] * 2000, "paid": paid})


@pytest.fixture
def run(server, capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ALPHALEDGER_URL", server.url)
    monkeypatch.setenv("ALPHALEDGER_TOKEN", server.token)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr(connection, "_LONGEST_PAUSE", 0)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def register(run):
    """Registers an experiment on a ledger of its own, sends it any `data`, and returns the name of both."""

    def register(data=None, **fields):
        name = uuid.uuid4().hex
        design = {"id": name, "ledger": name, "variants": ["a", "b"], "metrics": [{"name": "paid"}]}
        Path("design.json").write_text(json.dumps(design | fields))
        assert run(f"ledger {name} --create")[0] == run("register design.json")[0] == 0
        if data is not None:
            data.write_parquet("rows.parquet")
            assert run(f"ingest {name} rows.parquet")[0] == 0
        return name

    return register


def commands(group, path=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [(path + name, command)]


def test_every_command_is_in_the_manual_and_every_option_there_exists():
    manual = (DOCS / "reference/cli.md").read_text()
    found = dict(commands(typer.main.get_command(app)))
    assert [name for name in found if f"`{name}`" not in manual] == []
    options = {flag for command in found.values() for option in command.params for flag in option.opts}
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", manual)) - options == {"--help"}


def test_every_method_of_the_client_is_in_its_manual():
    manual = (DOCS / "reference/client.md").read_text()
    assert [name for name in vars(Client) if name[0] != "_" and f"`{name}(" not in manual] == []


def test_the_manuals_examples_run_on_a_new_service(tmp_path, run):
    def block(page, language):
        return re.search(f"```{language}\n(.*?)```", (DOCS / "reference" / page).read_text(), re.DOTALL)[1]

    Path("checkout.yaml").write_text(block("cli.md", "yaml"))
    week = rows(0.1).with_columns(
        pl.col("variant").replace({"a": "off", "b": "on"}), latency=pl.col("unit") % 7
    )
    week.rename({"unit": "user", "variant": "arm", "paid": "purchased"}).write_csv("week1.csv")
    with Server(f"sqlite:///{tmp_path}/new.db") as new:
        printed = subprocess.check_output(
            [sys.executable, "-c", block("client.md", "python")], env=new.environment
        )
        assert printed.decode() == block("client.md", "text")
        for line in block("cli.md", "sh").splitlines():
            assert run(f"{line.removeprefix('alphaledger')} --url {new.url}")[0] == 0, line
    assert pl.read_csv("results.csv").select("variant", "decision").row(0) == ("on", "win")


def test_the_gate_starts_without_the_numerical_libraries_or_the_server():
    command = [sys.executable, "-X", "importtime", "-m", "alphaledger", "gate", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "httpx" in imported
    assert not imported & {"numpy", "polars", "pyarrow", "scipy", "fastapi", "sqlalchemy", "uvicorn"}


def test_each_command_prints_text_or_json(run, register):
    id = register(rows(0.1))
    for line, text, pick, value in (
        (
            "plan design.json --mean 1 --variance 1 --absolute 0.1",
            "boundary +mixture",
            ["power"],
            pytest.approx(0.8, abs=0.02),
        ),
        ("register design.json", "level 0.00238", ["id"], id),
        (f"ingest {id} rows.parquet", "already stored", ["repeated"], True),
        (f"status {id}", r"paid +primary +b +0.200 +0.300 +\+0.100 .*\+50.0% +better", ["units"], 4000),
        (f"list {id} --limit 1", f"{id} +running +pass +4,000", [0, "id"], id),
        (f"gate {id}", f"pass: {id}", ["launch"], True),
        (f"finalize {id}", "finalized as win", ["decision"], "win"),
        (f"ledger {id}", "discoveries +1", ["discoveries"], 1),
        (f"ledger {id} --entries", f"finalize +{id}", [1, "discovery"], True),
        ("ledger", f"{id} +fdr +0.05 +lord", [0, "name"], "default"),
        (f"export --ledger {id}", ",better,", [0, "lift"], pytest.approx(0.5)),
        (f"export {id} --history", "experiment,look,at,", [0, "look"], 1),
    ):
        code, out, err = run(line)
        assert (code, err) == (0, ""), line
        assert re.search(text, out), out
        answer = json.loads(run(f"{line} --json")[1])
        for step in pick:
            answer = answer[step]
        assert answer == value, line


def test_a_ledger_takes_its_rules_from_a_file_and_options(run):
    Path("rules.yaml").write_text("alpha: 1e-2\npace: 5\npolicy: lond")
    made = json.loads(run(f"ledger {uuid.uuid4().hex} --create --rules rules.yaml --policy lord --json")[1])
    assert (made["alpha"], made["pace"], made["policy"]) == (0.01, 5, "lord")


def test_an_external_result_is_finalized_and_exported(run, register):
    id = register(feed="external", variants=[], metrics=[])
    assert run(f"finalize {id} --p-value 1e-6")[0] == run(f"gate {id}")[0] == 0
    (row,) = json.loads(run(f"export {id} --json")[1])
    assert (row["p_value"], row["gate"], row["metric"]) == (1e-6, "pass", None)


def test_a_new_token_is_alone_on_standard_output_and_works_until_revoked(run, register, monkeypatch):
    id = register()
    secret = run(f"token create {id} --scope gate --ledger {id}")[1].strip()
    (token,) = [token for token in json.loads(run("token list --json")[1]) if token["name"] == id]
    assert token["id"] in run("token list")[1]

    def gate():
        with monkeypatch.context() as patch:
            patch.setenv("ALPHALEDGER_TOKEN", secret)
            return run(f"gate {id}")[0]

    assert (gate(), run(f"token revoke {token['id']}")[0], gate()) == (3, 0, 2)


@pytest.mark.parametrize(
    ("gain", "fields", "code"), [(0.1, {}, 0), (-0.1, {}, 1), (0, {}, 3), (0, {"max_units": 4000}, 4)]
)
def test_the_gate_exits_with_its_verdict(run, register, gain, fields, code):
    assert run(f"gate {register(rows(gain), **fields)} --wait 0.1s")[0] == code


def test_the_gate_waits_for_a_verdict(run, register):
    id = register()
    with Client() as client:
        (sender := threading.Timer(0.3, client.ingest, [id, rows(0.1)])).start()
        code, _, err = run(f"gate {id} --wait 1m --every 0.05s")
        sender.join()
    assert code == 0
    assert err.count("waiting: ") == 1


def test_the_gate_waits_out_an_outage(run, tmp_path, monkeypatch):
    late = Server(f"sqlite:///{tmp_path}/late.db")

    def start_once_it_waits(message):
        warn(message)
        late.launch().wait()

    monkeypatch.setattr("alphaledger.cli.gate.warn", start_once_it_waits)
    try:
        code, _, err = run(f"gate absent --wait 1m --every 0.1s --url {late.url}")
    finally:
        late.__exit__()
    assert code == 2
    assert re.search(r"waiting: no answer.*\nerror: .*absent", err, re.DOTALL)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gate absent", "absent"),
        ("gate ''", "not an id"),
        ("gate", "Missing argument"),
        ("gate x --wiat 1m", "--wiat"),
        ("gate x --wait 30", "not a duration"),
        ("gate x --url localhost:8000", "URL must look like"),
        ("gate x --json --wait 0.1s --every 1s --url http://127.0.0.1:{port}", "no answer from"),
        ("gaet x", "gaet"),
        ("register absent.yaml", "absent.yaml: No such file"),
        ("plan design.json", "--mean"),
        ("ingest {id} absent.csv", "absent.csv: No such file"),
        ("ingest {id} .", "not a file"),
        ("ingest {id} design.json", "must be an array"),
        ("ledger x --alpha 0.1", "--create"),
        ("export -o results.xlsx", ".csv"),
        ("export {id} -o absent/results.csv", "No such file"),
    ],
)
def test_an_error_is_one_line_and_exit_code_two(run, register, line, cause):
    code, out, err = run(line.format(id=register(), port=free_port()))
    assert (code, out) == (2, "")
    (said,) = [line for line in err.splitlines() if not line.startswith("waiting: ")]
    assert said.startswith("error: ")
    assert cause in said


def test_an_unforeseen_error_is_no_verdict(run, monkeypatch):
    monkeypatch.setattr(Client, "gate", lambda *_: 1 / 0)
    assert run("gate x") == (2, "", "error: ZeroDivisionError: division by zero\n")


def test_a_missing_token_is_named(run, monkeypatch):
    monkeypatch.delenv("ALPHALEDGER_TOKEN")
    assert run("list") == (2, "", "error: no token was given; set ALPHALEDGER_TOKEN\n")


def test_a_file_as_a_spreadsheet_saves_it_gives_the_clean_result(run, register):
    clean = rows(0.1).with_columns(pl.col("paid") * 1234.5)
    messy = clean.rename(lambda name: f" {name.upper()}").write_csv(separator=";", decimal_comma=True)
    Path("messy.csv").write_text(f"\ufeffWeek 1\n\n{messy};;\n", newline="\r\n", encoding="utf-8")
    clean.write_excel("book.xlsx", position="B3")
    expected = json.loads(run(f"status {register(clean)} --json")[1])["results"]
    for name in ("messy.csv", "book.xlsx"):
        assert json.loads(run(f"ingest {register()} {name} --json")[1])["experiment"]["results"] == expected


def test_restart_discards_an_unfinished_upload(run, register, server):
    id = register()
    part = [{"unit": "0", "variant": "a", "paid": 1}]
    server.http.post(f"/experiments/{id}/observations?upload=old&more=true", json=part).raise_for_status()
    rows(0).write_csv("rows.csv")
    assert run(f"ingest {id} rows.csv")[0] == 2
    assert run(f"ingest {id} rows.csv --restart")[1].startswith("Stored 4,000 rows.")


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(A1)", 'a",=1;=1', "<script>\n\n# x\x9b2J"])
def test_names_stay_text_in_exports_terminals_and_step_summaries(run, register, monkeypatch, name):
    id = register(rows(-0.1, name), variants=["a", name])
    run(f"export {id} -o out.csv")
    (row,) = csv.DictReader(io.StringIO(Path("out.csv").read_text("utf-8-sig")))
    assert not row["variant"].startswith(tuple("=+-@"))
    assert ";=" not in row["variant"]
    assert row["variant"].startswith((name[:4], "'" + name[:4]))
    assert float(row["estimate"]) == pytest.approx(-0.1)
    assert json.loads(run(f"export {id} --json")[1])[0]["variant"] == name
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    printed = run(f"gate {id} --variant={shlex.quote(name)}")[1] + run(f"status {id}")[1]
    assert printed.replace("\n", "").isprintable()
    (summary,) = Path("summary.md").read_text().strip().splitlines()
    assert ": fail</h3>" in summary
    assert "<script" not in summary
