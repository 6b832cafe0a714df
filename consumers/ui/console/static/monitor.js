// Samples the deployment's status for as long as the console is open, whatever page it shows.

import { get } from "./api.js";
import { repeat } from "./tasks.js";

const SAMPLE_MS = 2000;
/** Longer than the gateway waits for its servers, so that it can say which side is at fault. */
const PATIENCE_MS = 15_000;
const KEPT_MS = 15 * 60_000;
const STORE = "turnlog.samples";

export class Monitor extends EventTarget {
  /** The last answer: `{status, healthy, unserved_apps}`. */
  latest = null;
  problem = "";
  /** `{time, records, lag}`, oldest first. They outlast a reload. */
  samples = JSON.parse(sessionStorage.getItem(STORE)) ?? [];

  constructor(signal) {
    super();
    const save = () => sessionStorage.setItem(STORE, JSON.stringify(this.samples));
    addEventListener("pagehide", save, { signal });
    repeat(() => this.#sample(signal), SAMPLE_MS, signal);
  }

  get verdict() {
    if (this.problem) return { tone: "bad", text: this.problem };
    if (!this.latest) return { tone: "idle", text: "Checking…" };
    const { healthy, status, unserved_apps: unserved } = this.latest;
    if (!healthy) return { tone: "bad", text: "No session consumer is working" };
    if (Object.keys(status.stalls).length) return { tone: "warn", text: "A consumer is stalled" };
    const stopped = Object.keys(status.lag).find(
      (name) => status.lag[name] && !status.workers[name],
    );
    if (stopped) return { tone: "warn", text: "A consumer is behind and not running" };
    if (unserved.length) return { tone: "warn", text: "Runs wait for a worker" };
    if (status.dead_letters) return { tone: "warn", text: "There are dead letters" };
    return { tone: "good", text: "Healthy" };
  }

  /** `[time, records a second]` between each sample and the one before. */
  get throughput() {
    return this.samples.slice(1).map(({ time, records }, i) => {
      const before = this.samples[i];
      return [time, (Math.max(0, records - before.records) * 1000) / (time - before.time)];
    });
  }

  lagOf(consumer) {
    const known = this.samples.filter(({ lag }) => Object.hasOwn(lag, consumer));
    return known.map(({ time, lag }) => [time, lag[consumer]]);
  }

  async #sample(signal) {
    try {
      const inTime = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
      this.latest = await get("console/status", {}, inTime);
      const { records, lag } = this.latest.status;
      const time = Date.now();
      const kept = this.samples.filter((each) => each.time > time - KEPT_MS && each.time < time);
      this.samples = [...kept, { time, records, lag }];
      this.problem = "";
    } catch (error) {
      this.problem = error.message;
    }
    this.dispatchEvent(new Event("change"));
  }
}
