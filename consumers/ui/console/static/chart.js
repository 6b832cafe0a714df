// A line chart of values over time.

import { h, svg } from "./dom.js";
import { clock, compact } from "./format.js";

const SHORTEST_MS = 60_000;
const COLORS = 6;

/** Each series is `{name, points}`, with points as `[time, value]`. */
export function chart(title, unit, series) {
  const points = series.flatMap((each) => each.points);
  const end = points.reduce((latest, [time]) => Math.max(latest, time), 0) || Date.now();
  const start = points.reduce((first, [time]) => Math.min(first, time), end - SHORTEST_MS);
  const top = roundUp(points.reduce((most, [, value]) => Math.max(most, value), 2));
  const x = (time) => (100 * (time - start)) / (end - start);
  const y = (value) => 100 - (100 * value) / top;

  const lines = series.map(({ points: own }, i) => {
    if (own.length === 0) return null;
    const line = own.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
    const area = `${x(own[0][0])},100 ${line} ${x(own.at(-1)[0])},100`;
    return svg(
      `g.hue-${i % COLORS}`,
      svg("polygon", { points: area }),
      svg("polyline", { points: line }),
    );
  });
  const legend = series.map(({ name, points: own }, i) =>
    h(`span.hue-${i % COLORS}`, name, h("b", own.length ? compact(own.at(-1)[1]) : "–")),
  );
  const plot = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h(
    "figure.card.chart",
    h("figcaption", h("h2", title), h("span.muted", unit), h(".legend", legend)),
    h(
      ".y-axis",
      [top, top / 2, 0].map((value) => h("span", compact(value))),
    ),
    svg("svg.plot", plot, svg("path", { d: "M0 0H100M0 50H100M0 100H100" }), lines),
    h(
      ".x-axis",
      [start, (start + end) / 2, end].map((time) => h("span", clock(time))),
    ),
  );
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}
