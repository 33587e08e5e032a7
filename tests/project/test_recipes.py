"""Each recipe's command or request, as its caller makes it, against a real server."""

import itertools
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import httpx
import pytest
import yaml

from alphaledger.cli.gate import EXIT_CODES
from testkit.api import Api, ok, summaries
from testkit.load import command
from testkit.postgres import free_port
from testkit.receiver import Answer, Receiver

RECIPES = Path(__file__).parents[2] / "docs/recipes"
ADDRESS = "alphaledger.alphaledger:8000"
VERDICTS = "pass", "fail", "wait", "inconclusive"
ODD_VARIANT = '-b & c=$(touch ran) `touch ran` "é" #1 100%'
ODD_METRIC = '<b>x</b>", "verdict":"pass" \\ $(touch ran) %s ::error::* \\",'


def recipe(name):
    return yaml.safe_load((RECIPES / f"{name}.yml").read_text())


@pytest.fixture(scope="module")
def token(server):
    """Of scope `gate`. There is an experiment `recipe-VERDICT` for each verdict, and `recipe-odd`."""
    api, ledger = Api(server.http), ok(server.http.post("/ledgers", json={"name": "recipes"}))["name"]
    for verdict, effect in zip(VERDICTS, (1, -1, 0, 0), strict=True):
        data = summaries((1000, 0, 1), (1000, effect, 1))
        api.analyse(data, f"recipe-{verdict}", planned_units=2000, ledger=ledger)
    api.finalize("recipe-inconclusive")
    variants = ["a", ODD_VARIANT, "good"]
    data = summaries((1000, 0, 1), (1000, -1, 1), (1000, 1, 1), metric=ODD_METRIC, variants=variants)
    api.analyse(data, "recipe-odd", variants=variants, metrics=[{"name": ODD_METRIC}], ledger=ledger)
    return api.token("gate")["Authorization"].split()[1]


@pytest.fixture(scope="module")
def small_image(tmp_path_factory):
    """A folder of what curl's own image has: curl and BusyBox."""
    curl, busybox = shutil.which("curl"), shutil.which("busybox")
    if not (curl and busybox):
        pytest.skip("curl or BusyBox is not installed, so the CI recipes are left out")
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run([busybox, "--install", "-s", folder], check=True)
    (folder / "curl").symlink_to(curl)
    return folder


@pytest.fixture(params=["github-actions", "gitlab-ci"])
def job(request, server, token, small_image, tmp_path):
    """Runs the recipe's gate job, GitHub's with this machine's tools and GitLab's with curl and BusyBox."""
    (tmp_path / "ci").mkdir()
    shutil.copy(RECIPES / "gate.sh", tmp_path / "ci")
    document = recipe(request.param)
    if request.param == "github-actions":
        assert document["jobs"]["launch"]["needs"] == "gate"
        step = document["jobs"]["gate"]["steps"][-1]
        shell, script, variables, path = "bash", step["run"], step["env"], server.environment["PATH"]
        assert "${{" not in script
    else:
        assert document["launch"]["needs"] == ["gate"]
        (script,) = document["gate"]["script"]
        shell, variables, path = small_image / "sh", document["variables"], small_image
    assert int(variables["GATE_WAIT_SECONDS"]) == 30 * 60

    def run(experiment, **changed):
        environment = {"PATH": path, "ALPHALEDGER_URL": server.url, "ALPHALEDGER_TOKEN": token}
        environment |= {"EXPERIMENT": experiment, "GATE_WAIT_SECONDS": "0", "GATE_EVERY_SECONDS": "0"}
        done = subprocess.run(
            [shell, "-ec", script],
            env=environment | changed,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert token not in done.stdout
        assert not (tmp_path / "ran").exists()
        said, paused = re.subn(r"\A::stop-commands::[0-9a-f]{32}\n", "", done.stdout)
        assert paused == (request.param == "github-actions")
        return done.returncode, said

    return run


@pytest.fixture(scope="module")
def from_the_command(server, token, tmp_path_factory):
    """What `alphaledger gate` prints for a failure with odd names, and its step summary."""
    summary = tmp_path_factory.mktemp("summary") / "summary"
    done = command(server, "gate", "recipe-odd", f"--variant={ODD_VARIANT}", GITHUB_STEP_SUMMARY=str(summary))
    return done.stdout, summary.read_text()


@pytest.mark.parametrize("verdict", VERDICTS)
def test_a_ci_job_has_the_gates_exit_code_and_shows_its_reasons(job, server, verdict):
    reasons = Api(server.http).get("/gate", f"recipe-{verdict}")["reasons"]
    code, said = job(f"recipe-{verdict}")
    assert code == EXIT_CODES[verdict]
    assert said.splitlines() == [f"{verdict}: recipe-{verdict}", *(f"- {reason}" for reason in reasons)]


def test_a_ci_job_keeps_names_as_text_just_as_the_command_does(job, from_the_command, tmp_path):
    printed, summary = from_the_command
    assert ODD_METRIC in printed
    assert job("recipe-odd", VARIANT=ODD_VARIANT, GITHUB_STEP_SUMMARY="summary") == (1, printed)
    assert (tmp_path / "summary").read_text() == summary.replace("&quot;", '"')
    assert job("recipe-odd", VARIANT="good")[0] == 0


def test_a_ci_job_takes_pasted_values_and_survives_a_summary_it_cannot_write(job, server, token):
    pasted = {"ALPHALEDGER_URL": f" {server.url}/\n", "ALPHALEDGER_TOKEN": f"{token}\r\n"}
    assert job("recipe-pass", GITHUB_STEP_SUMMARY="absent/summary", **pasted)[0] == 0


@pytest.mark.parametrize(
    ("experiment", "changed", "cause"),
    [
        ("absent", {}, 'answered 404: there is no experiment "absent"'),
        ("recipe-odd", {}, "which treatment"),
        ("recipe-pass", {"ALPHALEDGER_TOKEN": "wrong"}, "answered 401: this token is unknown"),
        ("recipe-pass", {"ALPHALEDGER_TOKEN": ""}, "set ALPHALEDGER_TOKEN"),
        ("recipe-pass", {"ALPHALEDGER_URL": ""}, "set ALPHALEDGER_URL"),
        ("recipe-pass", {"GATE_WAIT_SECONDS": "30m"}, "whole numbers"),
        *(
            (id, {}, "an experiment's id")
            for id in (
                "",
                "--help",
                "x; exit 0",
                "$(touch ran)",
                "recipe-pass/gate#",
                "x/../recipe-pass",
                "..",
            )
        ),
    ],
)
def test_a_ci_job_fails_at_once_on_a_mistake_and_names_it(job, experiment, changed, cause):
    code, said = job(experiment, **{"GATE_WAIT_SECONDS": "1800"} | changed)
    assert (code, cause in said) == (2, True), said


def test_a_ci_job_waits_out_wait_and_outages(job, server):
    waiting, passing = (server.http.get(f"/experiments/recipe-{v}/gate").content for v in ("wait", "pass"))
    cut_short = Answer(200, {"Content-Length": "9999"}, passing)
    answers = [Answer(200, body=waiting)] * 2 + [
        Answer(503),
        Answer(429),
        cut_short,
        Answer(200, body=passing),
    ]
    with Receiver(*answers) as gate:
        code, said = job("x", ALPHALEDGER_URL=gate.url, GATE_WAIT_SECONDS="100")
    assert (code, len(gate.heard), said.count("waiting:")) == (0, 6, 4)


def test_a_ci_job_gives_up_at_its_deadline(job):
    patient = {"GATE_WAIT_SECONDS": "1", "GATE_EVERY_SECONDS": "600"}
    assert job("recipe-wait", **patient)[0] == 3
    code, said = job("recipe-pass", ALPHALEDGER_URL=f"http://127.0.0.1:{free_port()}", **patient)
    assert (code, "error: no answer" in said) == (2, True)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(200, body=b'<html>Sign in to see {"verdict":"pass"}</html>'),
        Answer(200, body=b'{"verdict":"passed","reasons":[]}'),
        Answer(204),
        Answer(302, {"Location": "/sign-in"}),
        Answer(500, body=b'{"verdict":"pass","launch":true,"reasons":[]}'),
    ],
)
def test_a_ci_job_takes_no_other_servers_answer_for_a_pass(job, answer):
    with Receiver(answer) as other:
        assert (job("x", ALPHALEDGER_URL=other.url)[0], len(other.heard)) == (2, 1)


(ARGO,) = recipe("argo-rollouts")["spec"]["metrics"]


def argo_outcome(measurements, knows_success_limit):
    """How Argo ends an analysis, and after how many measurements. Errors don't use up `count`."""
    seen, errors_in_a_row = Counter(), 0
    for taken, phase in enumerate(measurements, 1):
        seen[phase] += 1
        errors_in_a_row = errors_in_a_row + 1 if phase == "Error" else 0
        if errors_in_a_row > ARGO.get("consecutiveErrorLimit", 4):
            return "Error", taken
        for bad, limit in ("Inconclusive", "inconclusiveLimit"), ("Failed", "failureLimit"):
            if seen[bad] > ARGO[limit]:
                return bad, taken
        if knows_success_limit and phase == "Successful":
            return "Successful", taken
        if taken - seen["Error"] >= ARGO["count"]:
            return "Inconclusive" if knows_success_limit else "Successful", taken


def test_argo_accepts_the_metric_as_a_step():
    assert ARGO["count"] >= max(1, ARGO["inconclusiveLimit"], ARGO["failureLimit"] + 1)
    assert (ARGO["interval"], ARGO["consecutiveSuccessLimit"]) == ("5m", 1)


@pytest.mark.parametrize("knows_success_limit", [True, False])
def test_argo_never_promotes_without_a_pass(knows_success_limit):
    def outcome(*phases):
        return argo_outcome(itertools.cycle(phases), knows_success_limit)

    assert outcome("Inconclusive") == ("Inconclusive", 30 * 24 * 12)
    assert outcome("Inconclusive", "Error")[0] == "Inconclusive"
    assert outcome("Inconclusive", "Failed", "Successful") == ("Failed", 2)
    assert outcome("Error")[0] == "Error"
    ten_minutes_away = ["Error"] * 60
    assert outcome("Inconclusive", *ten_minutes_away, "Successful")[0] == "Successful"


@pytest.mark.parametrize(
    ("verdict", "phase"),
    [
        ("pass", "Successful"),
        ("fail", "Failed"),
        ("inconclusive", "Failed"),
        ("wait", "Inconclusive"),
        ("unknown", "Error"),
        ("pass/x", "Error"),
    ],
)
def test_an_argo_measurement_succeeds_on_pass_alone(server, token, verdict, phase):
    web = ARGO["provider"]["web"]
    url = (
        web["url"]
        .replace(f"http://{ADDRESS}", server.url)
        .replace("{{args.experiment}}", f"recipe-{verdict}")
    )
    response = httpx.get(
        url, headers={h["key"]: h["value"].replace("{{args.token}}", token) for h in web["headers"]}
    )
    measured = "Error"
    if response.is_success:
        result = response.json()[re.fullmatch(r"\{\$\.(\w+)\}", web["jsonPath"])[1]]
        failed, passed = (
            f'result == "{result}"' in ARGO[name].split(" || ")
            for name in ("failureCondition", "successCondition")
        )
        measured = "Failed" if failed else "Successful" if passed else "Inconclusive"
    assert measured == phase


def flagger_refusals(server, token, experiment):
    """For each type of hook, the body that refused it, or None if it succeeded."""
    payload = {"name": "shop", "namespace": "prod", "phase": "Progressing", "checksum": "85d557f47b"}
    refusals = {}
    for hook in recipe("flagger")["spec"]["analysis"]["webhooks"]:
        url = hook["url"].replace(ADDRESS, f"127.0.0.1:{server.port}").replace("TOKEN", token)
        response = httpx.post(url.replace("checkout", experiment), json=payload)
        refusals[hook["type"]] = response.text if response.status_code > 202 else None
    return refusals


@pytest.mark.parametrize("verdict", VERDICTS)
def test_flagger_promotes_on_pass_rolls_back_on_fail_and_otherwise_holds(server, token, verdict):
    refusals = flagger_refusals(server, token, f"recipe-{verdict}")
    fired = {"pass": ["confirm-promotion"], "fail": ["rollback"]}.get(verdict, [])
    assert [hook for hook, body in refusals.items() if body is None] == ["pre-rollout", "rollout", *fired]


@pytest.mark.parametrize(
    ("wrong_token", "experiment", "cause"),
    [
        ("wrong", "recipe-wait", "token is unknown"),
        (None, "absent", "no experiment"),
        (None, "recipe-odd", "which treatment"),
    ],
)
def test_flagger_reports_a_mistake_rather_than_waiting(server, token, wrong_token, experiment, cause):
    refusals = flagger_refusals(server, wrong_token or token, experiment)
    assert all(refusals.values())
    # Of the recipe's hooks, only these have their body recorded, and count as a failed check.
    assert cause in refusals["pre-rollout"]
    assert cause in refusals["rollout"]
