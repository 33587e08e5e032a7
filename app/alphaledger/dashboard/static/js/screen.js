// Keeps one page on the screen and current, and says so when it is not.

import { ApiError, get, query } from "./api.js";
import { h, morph } from "./dom.js";
import { clock, sentence } from "./format.js";
import { button, empty, loading, note } from "./parts.js";
import { access, learn, token } from "./session.js";

// How late an answer may be before the page stops passing for current.
const GRACE_MS = 8000;

/**
 * A page is `(screen) => {title, refresh(signal)?, every?, view()}`. `refresh` fetches into the page's own
 * state, again `every` so many milliseconds, and `view` renders that state.
 */
export class Screen {
  #closed = new AbortController();
  #fetching;
  #timer;
  #confirmed;
  #error;
  #drawnStale = false;

  /** `onDrawn` is called after each draw, and `onRefused` when the token no longer works. */
  constructor(root, page, { path, name, params, onRefused, onDrawn }) {
    Object.assign(this, { root, path, name, params, onRefused, onDrawn, signal: this.#closed.signal });
    this.page = page(this);
    // No verdict here: a tab in the background is not kept current.
    document.title = `${this.page.title} · alphaledger`;
    root.replaceChildren();
    this.draw();
    this.reload();
    const watch = setInterval(() => this.stale !== this.#drawnStale && this.draw(), 500);
    this.signal.addEventListener("abort", () => clearInterval(watch));
    const wake = () => {
      if (document.hidden || !this.page.every) return;
      this.draw();
      this.reload();
    };
    document.addEventListener("visibilitychange", wake, { signal: this.signal });
  }

  /** Whether what is shown may no longer be what the server would say. */
  get stale() {
    if (!this.#confirmed || !this.page.every) return false;
    return Boolean(this.#error) || Date.now() - this.#confirmed > this.page.every + GRACE_MS;
  }

  close() {
    this.#closed.abort();
    clearTimeout(this.#timer);
  }

  /** Changes the page's choices. They stand in the address, so a view can be shared. */
  choose(changes) {
    Object.assign(this.params, changes);
    history.replaceState(history.state, "", `#${this.path}${query(this.params)}`);
    this.draw();
  }

  async reload() {
    if (!this.page.refresh) return;
    clearTimeout(this.#timer);
    this.#fetching?.abort();
    this.#fetching = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#fetching.signal]);
    try {
      await Promise.all([this.page.refresh(signal), this.#learnAccess(signal)]);
      [this.#confirmed, this.#error] = [Date.now(), undefined];
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return this.onRefused(error);
      if (!(error instanceof ApiError)) reportError(error);
      if (!error.passing) this.#confirmed = undefined;
      this.#error = error;
    }
    if (signal.aborted) return;
    if (this.page.every) this.#timer = setTimeout(() => document.hidden || this.reload(), this.page.every);
    this.draw();
  }

  async #learnAccess(signal) {
    if (!access()) learn(token(), await get("me", signal));
  }

  /** Why the last refresh failed, if it did. */
  get error() {
    return this.#error;
  }

  draw() {
    if (this.signal.aborted) return;
    const stale = (this.#drawnStale = this.stale);
    const warning = h("div.alerts", { role: "alert" }, stale && this.#warning());
    morph(this.root, h("div", warning, h("div.page", { class: stale && "stale" }, this.#content())));
    this.onDrawn();
  }

  #warning() {
    const cause = this.#error ? `${sentence(this.#error.message)} Trying again.` : "Waiting for the server.";
    return note(
      "warn",
      h("strong", "Not current. "),
      `This is how things stood at ${clock(this.#confirmed)}. ${cause}`,
    );
  }

  #content() {
    if (this.#error && !this.#confirmed) return this.#failure(this.#error);
    if (this.page.refresh && !this.#confirmed) return loading();
    try {
      return this.page.view();
    } catch (error) {
      // Otherwise the view before it would stay up, and pass for current.
      reportError(error);
      return this.#failure(error);
    }
  }

  #failure(error) {
    const title = { 403: "Your token can't see this", 404: "Not found", 422: "Not found" }[error.status];
    const way = title
      ? h("a.button", { href: "#/" }, "All experiments")
      : button("Try again", () => this.reload());
    const body = empty(title ?? "This page could not be loaded", h("p.muted", sentence(error.message)), way);
    return h("div.card", { key: "failure", role: "alert" }, body);
  }
}
