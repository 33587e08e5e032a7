// Says briefly what was done. It outlives the page, and screen readers read it out.

import { h } from "./dom.js";

const SHOWN_MS = 7000;
let timer;

export function announce(text) {
  const notice = document.getElementById("notice");
  notice.replaceChildren(h("p", text));
  clearTimeout(timer);
  timer = setTimeout(() => notice.replaceChildren(), SHOWN_MS);
}
