"""Webhooks on the settings page, and the events page's sample commands."""

import subprocess

import pytest
from playwright.sync_api import expect

from testkit.api import Api, ok
from testkit.receiver import Answer, Receiver
from testkit.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Webhooks and events belong to a whole install, so these tests have their own."""
    url = f"sqlite:///{tmp_path_factory.mktemp('own')}/own.db"
    with Server(url, webhooks_allow_private=True, refresh_events=False) as running:
        yield running


def test_a_failing_webhook_says_so_and_is_tested_rotated_and_disabled(tab, server):
    with Receiver(Answer(503, {"Retry-After": "3600"})) as receiver:
        tab.open("settings")
        tab.press("New webhook")
        tab.fill({"Address": receiver.url, "Name": "<b>alerts", "Format": ["json"]}, tab.dialog)
        tab.press("Add it")
        first = tab.dialog.locator("pre").inner_text()
        tab.press("Close")
        tab.press("Test")
        tab.press("Send it")
        expect(tab.dialog.get_by_role("row", name="Test message")).to_contain_text("answered 503")
        tab.press("Close")
        Api(server.http).win()
        tab.press("New secret")
        tab.press("Make it")
        expect(tab.dialog.locator("pre")).to_contain_text("whsec_")
        expect(tab.dialog.locator("pre")).not_to_have_text(first)
        tab.press("Close")
        line = tab.section("Webhooks").get_by_role("row", name="<b>alerts")
        expect(line).to_contain_text("FailingThe endpoint answered 503.")
        expect(line).to_contain_text("Next try")
        line.get_by_role("button", name="Edit").click()
        tab.dialog.get_by_label("Send it messages").uncheck()
        tab.press("Save")
        expect(line).to_contain_text("Disabled")


def test_the_sample_commands_send_an_exposure_and_an_order_that_counts_once(tab, server):
    metric = {"name": "bought", "type": "proportion", "events": {"event": "order", "window": "1d"}}
    Api(server.http).register("sample", feed="events", metrics=[metric])
    commands = tab.open("events").locator("pre", has_text="curl")
    expect(commands).to_have_count(2)
    for command in commands.all_inner_texts() * 2:
        for placeholder, value in {
            "TOKEN": server.token,
            "EXPERIMENT": "sample",
            "VARIANT": "control",
        }.items():
            command = command.replace(placeholder, value)
        subprocess.run(f"{command} --silent --fail --noproxy 127.0.0.1", shell=True, check=True)
    arrivals = ok(server.http.get("/events"))
    assert [each["count"] for each in arrivals["events"]] == [1]
    assert arrivals["events"][0]["last_time"] == arrivals["exposures"][0]["last_time"]
