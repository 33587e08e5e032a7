// Numbers, times and names in words. Digits are significant, so that a small value never reads as zero.

const formats = new Map();

function localized(value, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", options));
  return formats.get(key).format(value).replaceAll("-", "−").replace("E", "e");
}

export const UNKNOWN = "—";

export function number(value, digits = 3) {
  if (value == null) return UNKNOWN;
  const size = Math.abs(value);
  const notation = size && (size < 1e-5 || size >= 1e15) ? "scientific" : "standard";
  const whole = notation === "standard" && size >= 10 ** digits;
  const precision = whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return localized(value, { notation, signDisplay: "negative", ...precision });
}

export const count = (value) => localized(value, { maximumFractionDigits: 0 });
export const compact = (value) => localized(value, { notation: "compact", maximumSignificantDigits: 3 });
export const percent = (share, digits = 3) => (share == null ? UNKNOWN : `${number(100 * share, digits)}%`);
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

// Charts format results themselves. From here to `span`, a test holds each function equal to the service's.

const SECONDS = { milliseconds: 0.001, seconds: 1, duration: 1, minutes: 60, hours: 3600, days: 86400 };
const SYMBOLS = { USD: "$", EUR: "€", GBP: "£", JPY: "¥", INR: "₹" };
const TIME_UNITS = { ms: 0.001, s: 1, min: 60, h: 3600, d: 86400 };
const SIZE_UNITS = { B: 1, kB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12 };

const signOf = (value, plus) => (value < 0 ? "−" : plus && value ? "+" : "");

// Given all of a number's digits, Intl rounds as Python does.
const rounded = (size, options) => localized(size.toPrecision(60), { roundingMode: "halfEven", ...options });
const fixed = (size, places) =>
  rounded(size, { minimumFractionDigits: places, maximumFractionDigits: places });

function digitsOf(size, significant, leastDecimals = 0) {
  if (!size) return fixed(0, leastDecimals);
  const [mantissa, power] = size.toExponential(significant - 1).split("e");
  if (size >= 1e-6 && size < 1e15) return fixed(size, Math.max(significant - 1 - power, leastDecimals));
  return `${mantissa}e${signOf(power, true)}${power.slice(1).padStart(2, "0")}`;
}

/** A value in a metric's format. A `difference` has a sign, and one between percentages is in points. */
export function formatted(value, format, { difference = false, digits = 3 } = {}) {
  if (value == null) return UNKNOWN;
  const [sign, size] = [signOf(value, difference), Math.abs(value)];
  const inUnit = (amount, units) => {
    const sizes = Object.entries(units);
    const [name, unit] = sizes.findLast(([, each]) => each <= amount) ?? sizes[0];
    return `${sign}${digitsOf(amount / unit, digits)} ${name}`;
  };
  if (format === "percent") return `${sign}${digitsOf(100 * size, digits)}${difference ? " pp" : "%"}`;
  if (format in SECONDS) return inUnit(size * SECONDS[format], TIME_UNITS);
  if (format === "bytes") return inUnit(size, SIZE_UNITS);
  const [, code, cents] = /^([A-Z]{3})( cents)?$/.exec(format) ?? [];
  if (!code) return sign + digitsOf(size, digits, format === "currency" ? 2 : 0);
  const amount = digitsOf(cents ? size / 100 : size, digits, code === "JPY" ? 0 : 2);
  return code in SYMBOLS ? `${sign}${SYMBOLS[code]}${amount}` : `${sign}${amount} ${code}`;
}

export function lift(share) {
  const size = Math.abs(100 * share);
  return `${signOf(share, true)}${size < 9.95 ? digitsOf(size, 2) : digitsOf(Math.max(size, 10), 3)}%`;
}

/** A chance is never shown as certain. */
export const chance = (share) =>
  share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${fixed(100 * share, 0)}%`;

export function span([low, high], shown = lift) {
  if (low === null) return `at most ${shown(high)}`;
  return high === null ? `at least ${shown(low)}` : `${shown(low)} to ${shown(high)}`;
}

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
