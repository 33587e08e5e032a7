import re

import pytest

from testkit.api import Api
from testkit.browser import UNFINISHED, Tab, chromium

sync_api = pytest.importorskip("playwright.sync_api")
sync_api.expect.set_options(timeout=20_000)


@pytest.fixture
def database_url(request, tmp_path):
    """SQLite alone, unless a test has a query that Postgres might answer differently."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/alphaledger.db"


# Not for the whole session: Playwright keeps an event loop running, which would break asyncio.run elsewhere.
@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="package")
def window(browser):
    """The context that `tab` is lent. A new one would cost more than most tests."""
    context = browser.new_context()
    context.new_page()  # The window would close with its last page.
    return context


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
        tab.close()
        assert tab.errors == []
        assert tab.outside_requests == []
        assert "/docs" in tab.page.url or not UNFINISHED.findall(text)


@pytest.fixture
def tab(new_tab, server, window):
    """Signed in as the admin. To change a context's clock or options, use `new_tab`."""
    return new_tab(context=window).sign_in(server.token)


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
