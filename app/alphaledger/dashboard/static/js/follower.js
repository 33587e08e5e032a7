// Data that a page can do without for a moment, such as a chart's. It must not hold up the verdict.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { note } from "./parts.js";

const RETRY_MS = 4000;

/**
 * Returns `follow(question, version)`, which gives `{data}`, `{error}`, or undefined while it loads.
 * It calls `load(question)` when either changes, and never gives the answer to another question.
 */
export function follower(screen, load) {
  let held, asking;
  return (question, version) => {
    const key = JSON.stringify(question);
    const known = held?.key === key ? held : undefined;
    const current =
      known && ((known.version === version && !known.error?.passing) || Date.now() < known.restsUntil);
    if (asking !== key && !current) {
      const began = Date.now();
      asking = key;
      load(question)
        .then(
          // It may be real work for the server, so a page spends a tenth of its time on it at most.
          (data) => ({ data, restsUntil: Date.now() + 9 * (Date.now() - began) }),
          (error) => ({ error, restsUntil: Date.now() + RETRY_MS }),
        )
        .then((found) => {
          if (asking !== key) return;
          [held, asking] = [{ ...found, key, version }, undefined];
          screen.draw();
        });
    }
    return known;
  };
}

/** What a follower has, drawn by `view`, or else why there is nothing. */
export function followed(found, view) {
  if (!found) return h("p.loading", "Loading…");
  if (!found.error) return view(found.data);
  const { passing, message } = found.error;
  return note(passing ? "warn" : "info", passing && "This could not be loaded. ", sentence(message));
}
