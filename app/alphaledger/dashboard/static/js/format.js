// Numbers, times and names in words. Digits are significant, so that a small value never reads as zero.

const formats = new Map();

function formatted(value, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", options));
  return formats.get(key).format(value).replaceAll("-", "−").replace("E", "e");
}

export const UNKNOWN = "—";

export function number(value, digits = 3, { signDisplay = "negative", padded = false } = {}) {
  if (value == null) return UNKNOWN;
  const size = Math.abs(value);
  const notation = size && (size < 1e-5 || size >= 1e15) ? "scientific" : "standard";
  const whole = notation === "standard" && size >= 10 ** digits;
  const significant = {
    minimumSignificantDigits: padded && size ? digits : 1,
    maximumSignificantDigits: digits,
  };
  const precision = whole ? { maximumFractionDigits: 0 } : significant;
  return formatted(value, { notation, signDisplay, ...precision });
}

export const signed = (value, digits = 3) =>
  number(value, digits, { signDisplay: "exceptZero", padded: true });
export const count = (value) => formatted(value, { maximumFractionDigits: 0 });
export const compact = (value) => formatted(value, { notation: "compact", maximumSignificantDigits: 3 });
export const percent = (share, digits = 3, style) =>
  share == null ? UNKNOWN : `${number(100 * share, digits, style)}%`;
export const lift = (share) =>
  `${Math.abs(share) < 0.0995 ? signed(100 * share, 2) : signed(Number((100 * share).toFixed(1)))}%`;
export const unpadded = (text) => text.replace(/(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)/, "$1");
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
export const quoted = (name) => `“${name}”`;
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capitalized(text) + (/[.!?]$/.test(text) ? "" : ".");

const lists = new Intl.ListFormat("en-GB");

/** “a”, “b”, “c” and 4 more. */
export function names(all) {
  const shown = all.length > 4 ? [...all.slice(0, 3).map(quoted), `${all.length - 3} more`] : all.map(quoted);
  return lists.format(shown);
}

export const words = (name) => capitalized(name.replaceAll(/[_.]/g, " "));
export const total = (values) => values.reduce((sum, value) => sum + value, 0);
/** A chance is never shown as certain. */
export const chance = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : percent(share, 2));

const dates = (options) => {
  const format = new Intl.DateTimeFormat("en-US", { hourCycle: "h23", ...options });
  return (time) => format.format(new Date(time));
};
export const day = dates({ month: "short", day: "numeric" });
export const date = dates({ dateStyle: "medium" });
export const moment = dates({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const clock = dates({ timeStyle: "medium" });

const relative = new Intl.RelativeTimeFormat("en");

export function ago(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const found = Object.entries({ day: 86400, hour: 3600, minute: 60 }).find(([, size]) => seconds >= size);
  return found ? relative.format(-Math.floor(seconds / found[1]), found[0]) : "just now";
}
