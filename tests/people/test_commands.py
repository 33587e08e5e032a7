"""People, review and the trail, through the command line and so through the client."""

import json
from contextlib import closing
from pathlib import Path

from alphaledger.context import Service
from alphaledger.settings import Settings
from testkit.api import design
from testkit.people import session
from tests.cli.test_commands import run  # noqa: F401


def test_two_people_take_a_draft_through_review(run, server, monkeypatch):  # noqa: F811
    def act_as(token):
        monkeypatch.setenv("ALPHALEDGER_TOKEN", token)

    assert "review" in run("ledger by-two --create --review")[1]
    assert run("people grant /eng/two --group --scope write --ledger by-two --team two")[0] == 0
    service, tokens = Service.of(Settings(database_url=server.database_url)), {}
    with closing(service.database):
        for name in "cara", "omar":
            act_as(session(service, name, ["/eng/two"])["Authorization"].removeprefix("Bearer "))
            tokens[name] = run("token create laptop --scope write --expires 2999-01-01")[1].strip()
    act_as(tokens["cara"])
    assert "cara@shop.example" in run("whoami")[1]
    assert ("2999-01-01" in (listed := run("token list")[1]), "omar" in listed) == (True, False)
    assert run("token create ci --scope read --company")[0] == 2
    Path("design.json").write_text(json.dumps(design("by-two", ledger="by-two", draft=True, max_units=900)))
    Path("plan.yml").write_text("baseline: {mean: 1, variance: 1}\neffect: {relative: 0.01}\n")
    assert run("register design.json")[0] == 0
    assert "Unusual: Even if it is right" in run("review by-two --assumptions plan.yml")[1]
    assert "alphaledger approve by-two" in run("start by-two")[2]
    assert "somebody else" in run("approve by-two")[2]
    act_as(tokens["omar"])
    assert (run("approve by-two")[0], run("start by-two")[0], "by-two" in run("list --mine")[1]) == (
        0,
        2,
        False,
    )
    act_as(tokens["cara"])
    assert (run("start by-two")[0], "by-two" in run("list --mine")[1]) == (0, True)
    assert "omar@shop.example" in run("log by-two")[1]

    act_as(server.token)
    assert run("people grant ida@shop.example --scope admin")[0] == 0
    with closing((service := Service.of(service.settings)).database):
        act_as(session(service, "ida")["Authorization"].removeprefix("Bearer "))
    key = json.loads(run("token create app --scope events --json")[1])
    assert (key["owner"], key["expires"]) == (None, None)
    assert run("people remove omar@shop.example")[0] == run("ledger by-two --no-review")[0] == 0
    assert "removed" in run("people list")[1]
    entries = json.loads(run("trail --by omar@shop.example --limit 2 --json")[1])
    assert [each["action"] for each in entries] == ["create", "approve"]
    assert "{review: true}" in run("trail --subject ledgers/by-two --action amend --since 2020-01-01")[1]
    assert run("trail --subject experiments/by-two --output trail.csv")[0] == 0
    assert len(Path("trail.csv").read_text("utf-8-sig").splitlines()) == 5
    assert run("people remove /eng/two --group")[0] == 0
    act_as(tokens["cara"])
    assert "no longer has this access" in run("whoami")[2]
