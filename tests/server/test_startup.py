import pytest
from pydantic import SecretStr

from alphaledger.experiments.finalize import finalize_settled
from alphaledger.experiments.write.upgrade import analyse_outdated
from alphaledger.server.startup import start
from alphaledger.webhooks.announcements import announce_holds
from testkit.api import ok, refused, summaries
from testkit.receiver import receiver


def set_version(api, version):
    """As if another release, with another opinion, had analysed everything."""
    with api.service.database.write() as connection:
        connection.exec_driver_sql(
            f"UPDATE experiments SET analysis_version = {version},"
            " view = replace(view, '\"better\",', '\"worse\",')"
        )


def test_an_upgrade_analyses_running_experiments_again_and_keeps_decisions(api):
    api.win("done")
    api.finalize("done")
    api.win()
    set_version(api, 0)
    start(api.service)
    analyse_outdated(api.service)
    assert [api.get(id=id)["results"][0]["verdict"] for id in ("done", "test")] == ["worse", "better"]


def test_an_older_replica_leaves_a_newer_analysis_alone(api):
    api.win()
    set_version(api, 99)
    refused(api.response(summaries((1, 1))), 503, "newer release")


def test_a_new_configured_admin_token_replaces_the_old(api):
    api.service.settings.admin_token = SecretStr("another")
    assert start(api.service) is None
    refused(api.http.get("/tokens"), 401)
    ok(api.http.get("/tokens", headers={"Authorization": "Bearer another"}))


def test_a_pass_by_an_earlier_analysis_is_neither_shown_nor_decided_on(unverified_api):
    api = unverified_api
    api.win("winner")
    api.analyse(summaries((1000, 0, 1), (1000, 0, 1)))
    with api.service.database.write() as connection:
        connection.exec_driver_sql(
            "UPDATE experiments SET analysis_version = 0, view = (SELECT replace(view, 'winner', 'test')"
            " FROM experiments WHERE id = 'winner'), "
            " gates = (SELECT gates FROM experiments WHERE id = 'winner') WHERE id = 'test'"
        )
    assert api.gate() == "wait"
    start(api.service)
    assert ok(api.http.get("/experiments"))["items"][0]["gates"]["treatment"]["verdict"] != "pass"
    assert api.finalize()["decision"] == "inconclusive"


@pytest.mark.parametrize("settings", [{"webhooks_allow_private": True}])
def test_webhooks_hear_that_an_upgrade_withholds_each_pass_and_which_one_is_back(api):
    api.win("stands")
    api.win()
    with receiver() as url:
        hook = ok(api.http.post("/webhooks", json={"url": f"{url}/204"}))
        with api.service.database.write() as connection:
            connection.exec_driver_sql("UPDATE experiments SET analysis_version = 0")
            connection.exec_driver_sql("DELETE FROM batches WHERE experiment = 2")
        start(api.service)
        announce_holds(api.service)
        analyse_outdated(api.service)
        announce_holds(api.service)
        messages = ok(api.http.get(f"/webhooks/{hook['id']}/messages"))["items"]
    assert {each["type"] for each in messages} == {"gate.changed"}
    assert sorted(each["experiment"] for each in messages) == ["stands", "stands", "test"]
    assert (api.gate("stands"), api.gate()) == ("pass", "wait")


def test_auto_finalize_that_met_an_obstacle_is_done_by_a_background_job(api):
    api.register(auto_finalize=True)
    api.send(summaries((10, 0, 1), (10, 0, 1)), upload="open", more=True)
    assert api.send(summaries((1000, 0, 1), (1000, 1, 1)))["status"] == "running"
    ok(api.http.delete("/experiments/test/uploads/open"))
    finalize_settled(api.service)
    assert api.get()["decision"] == "win"


def test_configuring_a_token_that_was_issued_earlier_revokes_the_old_one_too(api):
    issued = ok(api.http.post("/tokens", json={"name": "next", "scope": "admin"}))["token"]
    api.service.settings.admin_token = SecretStr(issued)
    assert start(api.service) is None
    refused(api.http.get("/tokens"), 401)
    ok(api.http.get("/tokens", headers={"Authorization": f"Bearer {issued}"}))
