// The page of throughput, consumer lag and the servers.

import { chart } from "./chart.js";
import { h, setChildren } from "./dom.js";
import { bytes, counted, duration, number } from "./format.js";
import { facts, table } from "./values.js";

export function healthPage({ monitor, signal }) {
  const page = h(".page");
  const draw = () => {
    const { tone, text } = monitor.verdict;
    const about = h("p.muted", "Sampled while the console is open, for up to 15 minutes.");
    const header = h(
      "header",
      h("div", h("h1", "Health"), about),
      h("span.pill", { "data-tone": tone }, text),
    );
    setChildren(page, header, monitor.latest && sections(monitor));
  };
  monitor.addEventListener("change", draw, { signal });
  draw();
  return page;
}

function sections(monitor) {
  const { status, unserved_apps: unserved } = monitor.latest;
  const consumers = Object.keys(status.lag);
  const waiting = Object.values(status.waiting_runs).reduce((sum, count) => sum + count, 0);
  const lags = consumers.map((name) => ({ name, points: monitor.lagOf(name) }));
  return [
    h(
      ".tiles",
      tile("Records", status.records),
      tile("Runs in progress", status.running_runs),
      tile("Runs waiting", waiting),
      tile("Dead letters", status.dead_letters),
    ),
    unserved.map((app) => h("p.banner", `Runs of ${app} wait, and no worker serves that app.`)),
    h(
      ".pair",
      chart("Throughput", "records a second", [{ name: "appended", points: monitor.throughput }]),
      chart("Consumer lag", "records behind", lags),
      h(
        ".card",
        table(
          ["Consumer", "Status", "Oldest", "Behind"],
          consumers.map((name) => consumerRow(status, name)),
        ),
      ),
      h(".card.padded", servers(status)),
    ),
  ];
}

function tile(label, value) {
  return h(".card.tile", h("span.muted", label), h("b", number(value)));
}

function consumerRow(status, name) {
  const workers = status.workers[name];
  const stall = Object.hasOwn(status.stalls, name) && `Stalled: ${status.stalls[name]}`;
  const parked =
    status.parked[name] > 0 ? `, ${counted(status.parked[name], "session")} parked` : "";
  const tone = stall ? "bad" : workers && !parked ? "good" : "warn";
  const text = (stall || (workers ? counted(workers, "worker") : "Not running")) + parked;
  const waited = status.lag[name] ? duration(status.lag_seconds[name] * 1000) : "–";
  return [
    name,
    h("span.verdict", h("span.light", { "data-tone": tone }), text),
    waited,
    status.lag[name],
  ];
}

function servers(status) {
  return facts({
    Bus: `${status.bus} (version ${status.bus_version}, ${bytes(status.bus_memory)})`,
    Partitions: number(status.partitions),
    History: status.history,
    Durability: status.bus_weakness
      ? `An append returns once history has it: ${status.bus_weakness}`
      : "An append returns once Redis has it on disk",
    "Run workers": number(status.run_workers.length),
  });
}
