// What people type into fields, read as values. Each check gives a plain message, or nothing if all is well.

/** Takes "12,500", "12 500" and "4.5%". Blank is undefined, and anything else NaN: "2,5" could mean two things. */
export function amount(text) {
  const bare = String(text ?? "")
    .trim()
    .replace("−", "-")
    .replace(/\s*%$/, "");
  if (!bare) return undefined;
  const plain = /^[+-]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?$/.test(bare) ? bare.replaceAll(/[,\s]/g, "") : bare;
  return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?$/i.test(plain) ? Number(plain) : NaN;
}

/** 7 for 7%, as 0.07 and not 0.07000000000000001. */
export const fromPercent = (text) => Number((amount(text) / 100).toPrecision(12));
export const toPercent = (share) => String(Number((100 * share).toPrecision(12)));

export function amountFault(text, { optional, above, below, least, most, whole } = {}) {
  const value = amount(text);
  if (value === undefined) return !optional && "Enter a number.";
  if (Number.isNaN(value))
    return String(text).includes(",") ? "Use a point for decimals, as in 2.5." : "This is not a number.";
  if (whole && !Number.isInteger(value)) return "Enter a whole number.";
  if (value <= above) return `It has to be above ${above}.`;
  if (value >= below) return `It has to be below ${below}.`;
  if (value < least) return `It has to be at least ${least}.`;
  return value > most && `It can be at most ${most}.`;
}

export const blankFault = (text, message = "Fill this in.") => !text?.trim() && message;

export const idFault = (text) =>
  blankFault(text, "Give it a name.") ||
  (!/^\w[\w.:-]{0,127}$/.test(text.trim()) && "Use letters, digits and dashes, without spaces.");

/** The items of "a, b, c". */
export const items = (text) =>
  (text ?? "")
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);

export const orNull = (text) => text?.trim() || null;

/** Between the API's times and those of a `datetime-local` field, which are in the reader's zone. */
export const fromLocal = (text) => (text ? new Date(text).toISOString() : undefined);
export function toLocal(time) {
  const date = new Date(time);
  return new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19);
}
