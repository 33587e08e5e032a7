import re

import pytest

from testkit.api import Api
from testkit.browser import UNFINISHED, Tab, chromium_path

sync_api = pytest.importorskip("playwright.sync_api")
sync_api.expect.set_options(timeout=20_000)


@pytest.fixture
def database_url(request, tmp_path):
    """SQLite alone, unless a test has a query that Postgres might answer differently."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/alphaledger.db"


# Not for the whole session: Playwright keeps an event loop running, which would break asyncio.run elsewhere.
@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        if not (path := chromium_path(playwright)):
            pytest.skip("there is no Chromium: put one on the PATH, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def new_tab(browser, server):
    """Whatever a test does, no script fails, nothing breaks the page's policy, and no request leaves."""
    tabs = []

    def opened(url=server.url, **options):
        tabs.append(Tab(browser, url, **options))
        return tabs[-1]

    yield opened
    for tab in tabs:
        text = re.sub(r"(?s)<pre.*?</pre>", "", tab.page.content())
        tab.context.close()
        assert tab.errors == []
        assert tab.outside_requests == []
        assert "/docs" in tab.page.url or not UNFINISHED.findall(text)


@pytest.fixture
def tab(new_tab, server):
    return new_tab().sign_in(server.token)


@pytest.fixture
def live(server):
    return Api(server.http)


@pytest.fixture
def name(request):
    """An id that no other test uses."""
    return "ui-" + re.sub(r"\W+", "-", request.node.name)[-70:].strip("-")


@pytest.fixture
def ledger(live, name):
    """Creates a ledger for this test alone, so that its levels don't depend on other tests."""

    def created(**rules):
        live.http.post("/ledgers", json={"name": name} | rules).raise_for_status()
        return name

    return created
