"""Real Chromium, for the dashboard's tests and benchmark."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

# What a value looks like that reached the page without being put into words.
UNFINISHED = re.compile(r"NaN|undefined|Infinity|\bnull\b|\[object")
# For each window, Chromium would otherwise render its address bar's pop-ups and start a spare renderer.
# This list replaces Playwright's own, so after those four it repeats the ones that matter here.
UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,"
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,"
    "PaintHolding,PreconnectToSearch,ThirdPartyStoragePartitioning"
)
FLAGS = [
    f"--disable-features={UNUSED_FEATURES}",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    # Without a graphics card, drawing directly is cheaper than emulating one.
    "--disable-gpu",
    "--disable-software-rasterizer",
]


def chromium_path(playwright):
    """The one on the PATH, or else Playwright's own; None if there is neither."""
    own = playwright.chromium.executable_path
    names = "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), own if Path(own).exists() else None)


@contextmanager
def chromium():
    """Start the browser, or skip the test. Until the block ends, `asyncio.run` can't be used."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if not (path := chromium_path(playwright)):
            pytest.skip("there is no Chromium: put one on the PATH, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Tab:
    """A page that records its errors and requests."""

    def __init__(self, browser, url, **options):
        self.url, self.errors, self.requests = url, [], []
        self.context = browser.new_context(**options)
        self.page = self.context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("dialog", lambda dialog: (self.errors.append("a dialog opened"), dialog.dismiss()))
        self.page.on("console", self._logged)
        self.context.on("request", lambda request: self.requests.append(request.url))

    def close(self):
        self.context.close()

    def _logged(self, message):
        # Refused requests are logged too, and tests cause those on purpose. A blocked one is not excused.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def sign_in(self, token):
        self.page.goto(f"{self.url}/#token={token}")
        self.page.locator("h1").wait_for()
        return self

    def open(self, path):
        self.page.goto(f"{self.url}/#/{path}")
        return self.page

    def section(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def press(self, name):
        """A button of the dialog, if one is open."""
        within = self.page.locator("dialog, body:not(:has(dialog))")
        within.get_by_role("button", name=name, exact=True).click()

    def fill(self, fields, within=None):
        """By label. True ticks a box, and a list has the one option to choose."""
        for label, value in fields.items():
            field = (within or self.page).get_by_label(label, exact=True)
            if value is True:
                field.check()
            else:
                field.select_option(*value) if isinstance(value, list) else field.fill(value)

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def notice(self):
        return self.page.locator("#notice")

    @property
    def headline(self):
        return self.section("Verdict").get_by_role("heading", level=2)

    @property
    def outside_requests(self):
        return [url for url in self.requests if not url.startswith((f"{self.url}/", "data:"))]
