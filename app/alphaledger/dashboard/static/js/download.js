// Saves a CSV file from the API. A plain link would not carry the token.

import { attempt } from "./actions/amend.js";
import { request } from "./api.js";
import { h } from "./dom.js";

// Reading a response as text drops this mark, which Excel needs.
const BYTE_ORDER_MARK = "\ufeff";

export const downloadCsv = (screen, path, name) =>
  attempt(screen, async () => {
    const { data } = await request(path, { text: true, signal: screen.signal });
    const href = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, data], { type: "text/csv" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
  });
