"""The library from a file, through the command and so through the client."""

import json
import re
from pathlib import Path

import pytest

from alphaledger import Client
from alphaledger.errors import Invalid, NotFound
from testkit.server import Server
from tests.cli.test_commands import DOCS, run  # noqa: F401

PAGE = (DOCS / "reference/metrics.md").read_text()
LIBRARY, DESIGN = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[:2]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Of its own, since a library is shared by all who use a server."""
    with Server(f"sqlite:///{tmp_path_factory.mktemp('library')}/alphaledger.db") as running:
        yield running


def test_the_walk_of_the_manual_prints_what_it_says(run):  # noqa: F811
    file = Path("library.yaml")
    file.write_text(LIBRARY)
    Path("design.yaml").write_text(DESIGN)
    assert "+ revenue, version 1" in run("library apply library.yaml --dry-run")[1]
    assert run("library list")[1] == "No definitions found.\n"
    assert run("library apply library.yaml")[0] == run("register design.yaml")[0] == 0
    assert re.fullmatch(r"0 added, 0 changed, \d+ unchanged.\n", run("library apply library.yaml")[1])

    file.write_text(LIBRARY.replace("cap: 500", "cap: 800"))
    code, printed, _ = run("library apply library.yaml --dry-run")
    assert (code, f"--dry-run\n{printed}```" in PAGE) == (0, True)

    file.write_text(
        LIBRARY.replace("cap: 500", "cap: 800").replace("denominator: orders", "denominator: order")
    )
    code, _, errors = run("library apply library.yaml")
    assert (code, 'did you mean "orders"' in errors) == (2, True)
    shown = run("library show revenue")[1]
    assert "version 1 of 1" in shown
    assert re.search(r"cap +500\n.*checkout +1 +running", shown, re.DOTALL)
    assert [each["id"] for each in json.loads(run("list --metric revenue --json")[1])] == ["checkout"]
    assert run("list --metric orders")[1] == "No experiments found.\n"


def test_yaml_keeps_values_as_they_were_typed_and_text_stays_text(run):  # noqa: F811
    Path("odd.yaml").write_text(
        '\ufeffmetrics:\r\n  odd:\r\n    description: "\\u009b2J"\r\n    event: 404\r\n'
        "    where: {country: NO, zip: 007, release: 1.10, total: {gte: 1e3}}\r\n"
    )
    code, printed, _ = run("library apply odd.yaml --dry-run")
    assert code == 0
    assert "where: {country: [NO], zip: [007], release: [1.10], total: {gte: 1000}}" in printed
    assert "\x9b" not in printed
    Path("odd.yaml").write_text("metrics:\n  twice: {event: a}\n  twice: {event: b}\n")
    assert '"twice" is given 2 times' in run("library apply odd.yaml")[2]
    Path("odd.yaml").write_text("metrics:\n  slow: {event: a, window: 7}\n")
    assert "odd.yaml: metrics.slow.window: must be" in run("library apply odd.yaml")[2]


def test_the_client_stores_and_reads_one_definition(tmp_path):
    with Server(f"sqlite:///{tmp_path}/alphaledger.db") as server, Client(server.url, server.token) as client:
        first = client.library.put("abroad", event="order", where={"country": {"not": "DE"}})
        assert client.library.put("abroad", first.stated()).version == 1
        assert client.library.put("abroad", first.stated(), window="1d").version == 2
        assert client.library.get("abroad", 1).where["country"].none_of == ["DE"]
        assert [entry.version for entry in client.library.entries("abr")] == [2]
        with pytest.raises(NotFound):
            client.library.get("absent")
        with pytest.raises(Invalid, match="name"):
            client.library.get("../tokens")


def test_a_definition_is_archived_and_restored_with_all_that_it_says(run):  # noqa: F811
    Path("more.yaml").write_text(
        "metrics:\n  loyal: {event: order, at_least: 3, once_per: order_id, delay: -5m,"
        "\n    owner: ann, tags: [core], where: {any_of: [{page: {contains: pay}}, {app: true}]}}"
    )
    assert run("library apply more.yaml")[0] == 0
    shown = run("library show loyal")[1].partition("\n")[2]
    assert "{any_of: [{page: {contains: [pay]}}, {app: [true]}]}" in shown
    assert run("library archive loyal")[1] == '"loyal" is archived.\n'
    assert "loyal" not in run("library list")[1].split()
    assert re.search(r"loyal .* ann +core", run("library list --archived")[1])
    assert run("library archive loyal --restore")[0] == 0
    assert run("library show loyal")[1].partition("\n")[2] == shown
