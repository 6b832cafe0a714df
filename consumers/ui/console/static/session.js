// One open session: where it is now, which of its events are held, and the time that is looked at.

import { Activity } from "./activity.js";
import { get, pathOf } from "./api.js";
import { readFrames } from "./stream.js";
import { coalesced, oncePerFrame, sleep } from "./tasks.js";

const PAGE = 60;
const MOST_HELD = 240;
const RETRY_MS = 1000;
const CHANGES = ["state_delta", "artifact_delta", "removed_keys", "removed_artifacts"];

/** Sends `change` at most once a paint. */
export class Session extends EventTarget {
  /** `loading`, `live`, `reconnecting`, or for good `deleted` or `refused`. */
  status = "loading";
  problem = "";
  /** Counts the times that all was loaded afresh, which voids what came before. 0 holds nothing. */
  loads = 0;
  seq = 0;
  /** The seq of the last event that may have changed state or artifacts. */
  changedAt = 0;
  /** The seq that is looked at, or null for now. */
  at;
  /** The frame that the inspector shows. */
  selected = null;
  /** Neighbouring events, in order: never more than `MOST_HELD`, however long the session. */
  frames = [];
  /** Whether the reader is at the end, so that old events may give way to new ones. */
  isPinned = true;
  activity = new Activity();
  /** Whether the stream has passed the events that were loaded. Until then `activity` is old. */
  isCurrent = false;

  #signal;
  #cursor = "";
  #move = null;
  #moveSoon;
  #changed = oncePerFrame(() => this.#signal.aborted || this.dispatchEvent(new Event("change")));

  constructor(ids, at, signal) {
    super();
    this.ids = ids;
    this.path = pathOf(ids);
    this.at = at;
    this.#signal = signal;
    this.#moveSoon = coalesced(() => this.#makeMove(), { signal });
    this.#follow();
  }

  /** The last seq that may be shown. */
  get end() {
    return this.at ?? this.seq;
  }

  get first() {
    return this.frames[0]?.seq ?? 1;
  }

  get last() {
    return this.frames.at(-1)?.seq ?? 0;
  }

  get isGone() {
    return this.status === "deleted" || this.status === "refused";
  }

  get(rest, query, signal = this.#signal) {
    return get(this.path + rest, query, signal);
  }

  select(frame) {
    this.selected = frame;
    this.#changed();
  }

  /** Looks at the session as it was at a seq, or with null as it is now. */
  travel(at) {
    if (this.loads === 0) return;
    this.at = at === null ? null : Math.max(0, Math.min(at, this.seq));
    this.#request(async () => {
      const end = this.end;
      const isHeld = this.first <= Math.max(1, end - PAGE / 2) && end <= this.last;
      const frames = isHeld ? this.frames.filter(({ seq }) => seq <= end) : await this.#page(end);
      return () => {
        this.frames = frames;
        this.isPinned = true;
        this.selected = this.at === null ? null : (frames.at(-1) ?? null);
      };
    });
  }

  loadEarlier() {
    if (this.#move || this.first === 1) return;
    this.#request(async () => {
      const before = this.first;
      const earlier = await this.#page(before - 1);
      return () => {
        if (before === this.first) this.frames = [...earlier, ...this.frames].slice(0, MOST_HELD);
      };
    });
  }

  loadLater() {
    if (this.#move || this.last >= this.end) return;
    // A reader who follows the end has no use for what a burst has pushed out of sight.
    if (this.isPinned && this.end - this.last > MOST_HELD) return this.travel(this.at);
    this.#request(async () => {
      const later = await this.#read(this.last + 1, Math.min(this.last + PAGE, this.end));
      return () => {
        this.frames = [...this.frames, ...later.filter(({ seq }) => seq > this.last)].slice(
          -MOST_HELD,
        );
      };
    });
  }

  /** A move reads what it needs and gives a function that applies it. One runs at a time. */
  #request(move) {
    this.#move = move;
    this.#changed();
    this.#moveSoon();
  }

  async #makeMove() {
    const move = this.#move;
    if (!move || this.isGone) return;
    try {
      const loads = this.loads;
      const apply = await move();
      if (loads === this.loads) apply();
      if (move === this.#move) this.#move = null;
      this.problem = "";
    } catch (error) {
      this.problem = error.message;
      sleep(RETRY_MS, this.#signal).then(this.#moveSoon);
    }
    this.#changed();
  }

  #page(last) {
    return this.#read(Math.max(1, last - PAGE + 1), last);
  }

  async #read(first, last) {
    const frames = [];
    // A page of large events is shorter than was asked for.
    for (let next = first; next <= last; next = first + frames.length) {
      const { events } = await this.get("/events", { first_seq: next, limit: last - next + 1 });
      if (events.length === 0) break;
      frames.push(...events);
    }
    return frames;
  }

  async #follow() {
    let isLoaded = false;
    while (!this.#signal.aborted && !this.isGone) {
      try {
        if (!document.hidden) {
          if (!isLoaded) await this.#load();
          isLoaded = true;
          if (!(await this.#listen())) isLoaded = false;
        }
      } catch (error) {
        if (error.status >= 400 && error.status < 500) this.#close("refused");
        if (this.status !== "live") this.problem = error.message;
      }
      if (this.status === "live") this.status = "reconnecting";
      this.#changed();
      await sleep(RETRY_MS, this.#signal);
    }
  }

  async #load() {
    const { seq } = await this.get("", { num_recent_events: 0 });
    const [{ runs }, tail] = await Promise.all([this.get("/runs"), this.#page(seq)]);
    // The stream starts a page back: an unfinished answer may have begun before the last event.
    this.#cursor = tail[0]?.seq > 1 ? tail[0].cursor : "";
    this.activity = new Activity(runs);
    if (this.#cursor) this.activity.add(tail[0]);
    this.seq = this.changedAt = seq;
    this.frames = tail;
    this.isCurrent = false;
    this.loads += 1;
    this.travel(this.at);
  }

  /** Takes frames until the connection ends. False if the session must be loaded afresh. */
  async #listen() {
    for await (const frames of readFrames(this.path, this.#cursor, this.#signal)) {
      this.status = "live";
      this.problem = "";
      for (const frame of frames) {
        if (frame.kind === "reset") return false;
        this.#take(frame);
      }
      this.#changed();
    }
    return true;
  }

  /** Nothing stays in view: its buttons would act on any session that takes the id. */
  #close(status) {
    this.status = status;
    this.loads = this.seq = 0;
    this.at = this.selected = null;
    this.frames = [];
    this.activity = new Activity();
  }

  #take(frame) {
    this.#cursor = frame.cursor;
    this.activity.add(frame);
    this.isCurrent ||= frame.seq >= this.seq;
    if (frame.kind === "deleted") this.#close("deleted");
    if (frame.kind !== "event" || frame.seq <= this.seq) return;
    this.seq = frame.seq;
    if (CHANGES.some((name) => frame.event.actions?.[name])) this.changedAt = frame.seq;
    const hasRoom = this.isPinned || this.frames.length < MOST_HELD;
    if (this.at === null && frame.seq === this.last + 1 && hasRoom) {
      this.frames = [...this.frames, frame].slice(-MOST_HELD);
    }
  }
}
