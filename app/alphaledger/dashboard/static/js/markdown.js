// Draws a readout. It reads only the Markdown that the server writes, and makes no links or markup of text.

import { h } from "./dom.js";
import { bullets, row, table } from "./parts.js";

/** Splits at a mark that has no backslash before it. */
function split(text, mark) {
  const parts = [""];
  for (const [token] of text.matchAll(/\\.|\*\*|./gsu)) {
    if (token === mark) parts.push("");
    else parts[parts.length - 1] += token;
  }
  return parts;
}

const inline = (text) =>
  split(text, "**")
    .map((part) => part.replaceAll(/\\(.)/gu, "$1"))
    .map((part, index) => (index % 2 ? h("strong", part) : part));

const cells = (line) =>
  split(line, "|")
    .slice(1, -1)
    .map((cell) => inline(cell.trim()));

function block(text) {
  const lines = text.split("\n");
  if (/^#+ /.test(text)) return h("h3", inline(text.replace(/^#+ /, "")));
  if (text.startsWith("- ")) return bullets(lines.map((line) => inline(line.slice(2))));
  if (!text.startsWith("|")) return h("p", inline(text));
  const rows = lines.slice(2).map((line, index) => row(`row ${index}`, cells(line)));
  return h("div.sideways", { tabindex: 0 }, table("plain", cells(lines[0]), rows));
}

export const rendered = (markdown) => h("article.stack.document", markdown.trim().split("\n\n").map(block));
