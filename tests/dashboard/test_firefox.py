"""The whole job once more in Firefox, with real clicks and keys. The other tests run in Chromium."""

import numpy as np
import pytest

from testkit.api import Api, rows
from testkit.browser import UNFINISHED
from testkit.server import Server
from tests.dashboard.firefox import ENTER, ESCAPE, TAB, firefox, firefox_path

pytestmark = pytest.mark.skipif(
    not firefox_path(), reason="Firefox is not installed, so its test is left out"
)


@pytest.mark.slow
def test_an_experiment_goes_from_an_empty_install_to_its_decision(tmp_path):
    random = np.random.default_rng(0)
    rows(bought=[random.random(3000) < rate for rate in (0.1, 0.2)]).write_csv(tmp_path / "users.csv")
    (tmp_path / "profile").mkdir()
    with Server(f"sqlite:///{tmp_path}/own.db") as server, firefox(tmp_path / "profile") as window:
        window.open(server.url)
        window.click("Token")
        window.type(server.token + ENTER)
        window.shows("From your warehouse")
        window.click("Design the first one")
        window.shows("Users needed")
        window.click("Name")
        window.type("checkout")
        window.click("Column")
        window.type("bought")
        window.click("New users a day")
        window.type(TAB + "7")
        window.click("Save as a draft", times=2)
        window.click("Start")
        window.click("Start it", times=2)
        window.click("Choose a file")
        window.choose("Drop a file here", tmp_path / "users.csv")
        window.shows("6,000 rows ready to send")
        window.click("Now")
        window.click("Send the file", times=2)
        window.shows("Added 6,000 rows")
        window.shows("Confidence sequence")
        window.click("Readout")
        window.shows("As Markdown")
        window.type(ESCAPE)

        window.new_tab()
        window.resize(390, 800)
        window.open(f"{server.url}/#/experiments/checkout")
        window.click("Finalize")
        window.shows("It rests on 6,000 units")
        window.click("Note")
        window.type("Well done")
        window.click("Finalize", times=2)
        window.shows("is finalized")
        for section, words in {
            "Experiments": "Nothing needs you today",
            "Report": "Harm stopped",
            "Ledgers": "Next level",
            "default": "Wealth over time",
            "Library": "No metrics yet",
            "Events": "None has come yet",
            "Settings": "Webhooks",
        }.items():
            window.click(section)
            window.shows(words)
            assert window.value("document.documentElement.scrollWidth") <= 390, section
            assert not UNFINISHED.findall(window.value("document.body.innerHTML"))
        api = Api(server.http)
        view = api.get(id="checkout")
        assert (view["units"], view["duration"], view["note"]) == (6000, "7d", "Well done")
        assert (api.ledger()["registered"], window.errors) == (1, [])
