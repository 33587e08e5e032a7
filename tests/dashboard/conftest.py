import re
from contextlib import ExitStack, closing, contextmanager

import pytest

from testkit.api import Api
from testkit.browser import UNFINISHED, Tab, chromium

sync_api = pytest.importorskip("playwright.sync_api")
sync_api.expect.set_options(timeout=20_000)
NOWHERE = "There is no such page"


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


@contextmanager
def checked(tab):
    """Whatever a test does, no script fails, nothing breaks the page's policy, and no request leaves."""
    yield tab
    text = re.sub(r"(?s)<pre.*?</pre>", "", tab.page.content())
    assert tab.errors == []
    assert tab.outside_requests == []
    assert "/docs" in tab.page.url or not UNFINISHED.findall(text)


@pytest.fixture
def new_tab(browser, server):
    """Open a tab in a new browser profile."""
    with ExitStack() as tabs:

        def opened(url=server.url, **options):
            return tabs.enter_context(checked(tabs.enter_context(closing(Tab(browser, url, **options)))))

        yield opened


@pytest.fixture(scope="package")
def spare_tabs(browser):
    """By the server's URL, the tab that an earlier test has left in order."""
    return {}


@pytest.fixture
def tab(browser, server, spare_tabs):
    """The list of experiments, signed in as the admin. Use `new_tab` to change a tab's clock or options.

    Loading the dashboard costs more than most tests do, so the next test goes on in the same tab.
    """
    if tab := spare_tabs.pop(server.url, None):
        tab.errors, tab.requests = [], []
        tab.open("").locator("h1").filter(has_not_text=NOWHERE).wait_for()
    else:
        tab = Tab(browser, server.url).sign_in(server.token)
    state = tab_state(tab)
    with ExitStack() as unless_spared:
        unless_spared.callback(tab.close)
        with checked(tab):
            yield tab
        if tab_state(tab) == state:
            tab.page.unroute_all()
            tab.open("nowhere").get_by_text(NOWHERE).wait_for()
            tab.page.evaluate("document.getElementById('notice').replaceChildren()")
            spare_tabs[server.url] = tab
            unless_spared.pop_all()


def tab_state(tab):
    """What a test may change that would outlast a move to another page of the dashboard."""
    script = """[origin, location.pathname, innerWidth, innerHeight, matchMedia("print").matches,
        JSON.stringify([sessionStorage, localStorage]), document.querySelectorAll("dialog").length]"""
    return len(tab.context.pages), tab.page.evaluate(script)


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
