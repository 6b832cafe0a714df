// Numbers, times and values as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const COST = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** A number from `parseJson` may be raw JSON. */
export const asDouble = (value) => Number(value.rawJSON ?? value);
export const number = (value) => WHOLE.format(value.rawJSON ?? value);
export const cost = (value) => COST.format(asDouble(value));
export const compact = (value) => COMPACT.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (time) => CLOCK.format(new Date(time));
export const date = (time) => DATE.format(new Date(time));

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < -1 || minutes >= 24 * 60) return date(time);
  if (minutes < 1) return "just now";
  return minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

export function duration(ms) {
  if (ms < 1) return "< 1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_600_000 ? `${(ms / 60_000).toFixed(1)} min` : `${number(ms / 3_600_000)} h`;
}

export function bytes(count) {
  if (count < 1000) return counted(count, "byte");
  return count < 1e6 ? `${number(count / 1000)} kB` : `${(count / 1e6).toFixed(1)} MB`;
}

export function clipped(text, length) {
  return text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
}

export function isObject(value) {
  return value != null && Object.getPrototypeOf(value) === Object.prototype;
}
