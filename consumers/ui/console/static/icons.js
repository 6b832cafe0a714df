// Line icons on a grid of 16.

import { h, svg } from "./dom.js";

const PATHS = {
  alert: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.4v.1",
  arrow: "M2.5 8h11M9.5 4l4 4-4 4",
  back: "M10 3.5 5.5 8l4.5 4.5",
  check: "M3 8.5 6.5 12 13 4.5",
  clock: "M8 14A6 6 0 1 0 8 2a6 6 0 0 0 0 12zM8 4.5V8l2.5 1.5",
  down: "M8 2.5v11M4 9.5l4 4 4-4",
  exit: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
  file: "M9 1.5H3.5v13h9V5zM9 1.5V5h3.5",
  fork: "M4.5 2v12M4.5 11c0-3.5 7-1.5 7-5.5M11.5 5.5a1.7 1.7 0 1 0 0-3.4 1.7 1.7 0 0 0 0 3.4z",
  forward: "M6 3.5 10.5 8 6 12.5",
  keyboard: "M1.5 4h13v8.5h-13zM4.5 7h.1M8 7h.1M11.5 7h.1M5.5 10h5",
  list: "M2.5 4h8M5.5 8h8M2.5 12h6",
  panel: "M2 3h12v10H2zM10 3v10",
  plus: "M8 3v10M3 8h10",
  pulse: "M1.5 8h3l2-5 3 10 2-5h3",
  reply: "M4 3v4.5a2 2 0 0 0 2 2h7M10.5 7l2.5 2.5-2.5 2.5",
  rewind: "M2.5 3v3.5H6M2.8 6.5A5.5 5.5 0 1 1 3 10.3",
  search: "M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.5 10.5 14 14",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  tool: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
  up: "M8 13.5v-11M4 6.5l4-4 4 4",
};

export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg.icon", attributes, svg("path", { d: PATHS[name] }));
}

export function iconButton(name, label, onclick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick };
  return h("button.quiet.square", attributes, icon(name));
}
