// Showing text and JSON of any size. What is long is cut until it is asked for.

import { h, setChildren } from "./dom.js";
import { clipped, counted, number } from "./format.js";

const TEXT_SHOWN = 8000;
const JSON_SHOWN = 4000;
const ONE_LINE = 48;
const MOST_KEYS = 200;
const TOKEN = /("(?:[^"\\]|\\.)*")(:)?|-?\d[\d.e+-]*|true|false|null/g;

export function longText(name, text) {
  return unfolding(h(name), text, TEXT_SHOWN, (shown) => shown);
}

export function json(value) {
  const spread = JSON.stringify(value ?? null, null, 2);
  // A line break inside a string is escaped, so these are all the layout's own.
  const line = spread.length < 4 * ONE_LINE ? spread.replace(/\n\s*/g, " ") : spread;
  return unfolding(h("pre.json"), line.length <= ONE_LINE ? line : spread, JSON_SHOWN, colored);
}

export function briefly(value, length) {
  return clipped(JSON.stringify(value ?? null), length);
}

/** A view of each of the first keys, and a button for the rest. */
export function someOf(keys, view) {
  const rest = keys.slice(MOST_KEYS);
  const onclick = ({ target }) => target.replaceWith(...someOf(rest, view));
  const more = rest.length ? [h("button.link", { onclick }, counted(rest.length, "more key"))] : [];
  return [...keys.slice(0, MOST_KEYS).map(view), ...more];
}

/** A list of names and values, without those that have none. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Numbers are formatted, and their columns aligned right. */
export function table(columns, rows) {
  const isNumber = (value) => typeof value === "number" || Boolean(value?.rawJSON);
  const cell = (value) => (isNumber(value) ? h("td.number", number(value)) : h("td", value));
  const head = columns.map((name, i) => h(isNumber(rows[0]?.[i]) ? "th.number" : "th", name));
  return h(
    "table",
    h("thead", h("tr", head)),
    h(
      "tbody",
      rows.map((row) => h("tr", row.map(cell))),
    ),
  );
}

function unfolding(element, text, limit, render) {
  const onclick = () => setChildren(element, text);
  const more =
    text.length > limit &&
    h("button.link", { onclick }, `Show all ${number(text.length)} characters`);
  setChildren(element, render(clipped(text, limit)), more);
  return element;
}

function colored(text) {
  const pieces = [];
  let end = 0;
  for (const { 0: token, 1: string, 2: colon, index } of text.matchAll(TOKEN)) {
    const kind = colon ? "key" : string ? "string" : "literal";
    pieces.push(text.slice(end, index), h(`span.${kind}`, token));
    end = index + token.length;
  }
  return [pieces, text.slice(end)];
}
