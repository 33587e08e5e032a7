// Chooses the page from the address, and draws the header around it.

import { request } from "./api.js";
import { h, morph } from "./dom.js";
import { announce } from "./notices.js";
import { auditPage } from "./pages/audit.js";
import { designPage } from "./pages/design.js";
import { eventsPage } from "./pages/events.js";
import { experimentPage } from "./pages/experiment.js";
import { importsPage } from "./pages/imports.js";
import { ledgerPage } from "./pages/ledger.js";
import { ledgersPage } from "./pages/ledgers.js";
import { libraryPage } from "./pages/library.js";
import { listPage } from "./pages/list.js";
import { peoplePage } from "./pages/people.js";
import { reportPage } from "./pages/report.js";
import { settingsPage } from "./pages/settings.js";
import { signInPage } from "./pages/signin.js";
import { accountPage } from "./pages/tokens.js";
import { button, empty, icon } from "./parts.js";
import { Screen } from "./screen.js";
import { followScroll } from "./scroll.js";
import { access, followOtherTabs, learn, mayEverywhere, signIn, signOut, token } from "./session.js";
import { endSession, finishSignOn, isReturning } from "./sign-on.js";

const SECTIONS = [
  { path: "experiments", label: "Experiments", all: listPage, one: experimentPage },
  { path: "planner", label: "Planner", all: designPage, one: designPage },
  { path: "report", label: "Report", all: reportPage },
  { path: "ledgers", label: "Ledgers", all: ledgersPage, one: ledgerPage },
  { path: "library", label: "Library", all: libraryPage },
  { path: "events", label: "Events", all: eventsPage, shown: () => mayEverywhere("read") },
  { path: "settings", label: "Settings", all: settingsPage, shown: () => mayEverywhere("admin") },
  { path: "imports", one: importsPage, shown: () => false },
  { path: "people", all: peoplePage, shown: () => false },
  { path: "audit", all: auditPage, shown: () => false },
  { path: "account", all: accountPage, shown: () => false },
];
const THEME = "alphaledger.theme";
const main = document.getElementById("main");
let screen;

const missingPage = () => ({
  title: "Not found",
  view: () => h("div.card", empty("There is no such page", h("a.button", { href: "#/" }, "All experiments"))),
});

/** The token in a link is checked first, so that an outdated link leaves a good one alone. */
async function followLink(secret) {
  history.replaceState(null, "", "#/");
  screen?.close();
  try {
    learn(secret, (await request("me", { secret })).data);
    signIn(secret, false);
  } catch (error) {
    if (token()) announce(`The token in that link was not used: ${error.message}.`);
    else if (error.passing) signIn(secret, false);
    else return open(error);
  }
  open();
}

function open(refusal) {
  if (/^#token=./.test(location.hash))
    return followLink(new URLSearchParams(location.hash.slice(1)).get("token"));
  const [, path, search] = /^#?([^?]*)(.*)$/.exec(location.hash);
  const [, first, name] = /^\/?([^/]*)\/?(.*)$/.exec(path);
  const section = SECTIONS.find((each) => each.path === (first || "experiments"));
  // An id needs no escaping, so whatever does is no id, and must not become part of a request's path.
  const found = name ? /^\w[\w.:-]*$/.test(name) && section?.one : section?.all;
  const page = token() ? found || missingPage : signInPage(refusal, () => visit());
  screen?.close();
  const restoreScroll = followScroll();
  const onDrawn = () => {
    morph(document.getElementById("header"), h("div", header(section)));
    restoreScroll();
  };
  const params = Object.fromEntries(new URLSearchParams(search));
  screen = new Screen(main, page, { path: path || "/", name, params, onRefused: leave, onDrawn });
}

function visit() {
  open();
  main.focus({ preventScroll: true });
}

function leave(refusal) {
  signOut();
  open(refusal);
}

function signOutHere() {
  endSession().catch(() => announce("The server did not answer, so your session lasts until it expires."));
  leave();
}

function header(current) {
  const link = (section) =>
    h("a", { href: `#/${section.path}`, "aria-current": section === current && "page" }, section.label);
  return h(
    "div.bar",
    h("button.skip", { type: "button", onclick: () => main.focus() }, "Skip to content"),
    h(
      "a.brand",
      { href: "#/" },
      h("img", { src: "assets/icon.svg", alt: "", width: 26, height: 26 }),
      "alphaledger",
    ),
    token() &&
      h("nav", { "aria-label": "Sections" }, SECTIONS.filter((each) => each.shown?.() ?? true).map(link)),
    h(
      "div.account",
      access()?.person && h("a.button", { href: "#/account", title: access().name }, "Account"),
      token() && h("a.button", { href: "docs" }, "API"),
      h(
        "button",
        { type: "button", "aria-label": "Switch between light and dark", onclick: switchTheme },
        icon("theme"),
      ),
      token() && button("Sign out", signOutHere),
    ),
  );
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem(THEME) ?? system) !== system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, system === "dark" ? "light" : "dark");
  applyTheme();
}

/** The second click of a double click would press whatever the first one put under the pointer. */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeats]), dialog label")) return;
  event.preventDefault();
  event.stopPropagation();
}

applyTheme();
const failure = isReturning() ? await finishSignOn().catch((error) => error) : undefined;
followOtherTabs(open);
open(failure && Object.assign(failure, { atSignIn: true }));
window.addEventListener("hashchange", visit);
window.addEventListener("storage", (event) => event.key === THEME && applyTheme());
document.addEventListener("click", ignoreSecondClick, { capture: true });
// A file that is dropped where no page takes it would replace the dashboard.
for (const type of ["dragover", "drop"]) {
  window.addEventListener(type, (event) => {
    if (event.defaultPrevented || !event.dataTransfer.types.includes("Files")) return;
    if (event.target.matches("input[type=file]")) return;
    event.preventDefault();
    if (type === "drop") announce("That file was not read. To add data, drop it on its experiment's page.");
  });
}
