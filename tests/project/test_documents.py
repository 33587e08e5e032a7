"""The files that describe the product agree with it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.server.app import create_app
from testkit.api import ok
from testkit.server import Server

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
PAGES = sorted((ROOT / "docs").rglob("*.md"))


def test_the_openapi_file_is_current():
    stored = json.loads((ROOT / "openapi/openapi.json").read_text())
    assert stored == create_app().openapi(), "run python openapi/write.py"


def test_the_examples_of_the_openapi_file_work_together(api):
    document = api.http.get("/openapi.json").json()
    for path in (
        "/plan",
        "/experiments",
        *(f"/experiments/{{id}}/{end}" for end in ("phases", "observations", "summaries", "finalize")),
    ):
        body = document["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        if "example" not in body:
            model = re.search(r"schemas/(\w+)", json.dumps(body))[1]
            body = {"example": document["components"]["schemas"][model]["examples"][0]}
        ok(api.http.post(path.format(id="checkout"), json=body["example"]))


@pytest.mark.skipif(
    not shutil.which("curl"), reason="curl is not installed, so the README's walk is left out"
)
def test_the_readme_walk_prints_what_it_says(database_url):
    shell = re.search(r"```sh\n(api\(\).*?)```", README, re.DOTALL)[1]
    walk, printed = re.search(r"```sh\n([^`]*)```\s+```json\n(.*?)```", README, re.DOTALL).groups()
    script = shell + walk
    with Server(database_url) as server:
        run = subprocess.run(["bash", "-ec", script], env=server.environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert json.loads(run.stdout) == json.loads(printed)


def test_every_field_of_a_design_is_documented():
    page = (ROOT / "docs/reference/design.md").read_text()
    assert [name for name in [*Design.model_fields, *Metric.model_fields] if f"`{name}`" not in page] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in README] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
