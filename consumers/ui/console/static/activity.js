// What only the stream knows of a session: unfinished answers, tool output and runs.

import { CallTracker, membersOf, partsOf } from "./calls.js";

const STREAM = "adk.tool_progress.stream";
const CALL_ID = "adk.tool_progress.call_id";
const KEPT = 200;
const OUTPUT_KEPT = 20_000;

export class Activity {
  /** By speaker, `{id, author, thinking, text}`. */
  answers = new Map();
  /** By exchange id, the end of its tool's output as `text`, and the `seq` that it followed. */
  outputs = new Map();
  /** The open runs, by id. */
  runs;
  /** By id, `{seq, run}` for the runs that ended badly. */
  stoppedRuns = new Map();
  #calls = new CallTracker();

  constructor(openRuns = []) {
    this.runs = new Map(openRuns.map((run) => [run.id, run]));
  }

  add(frame) {
    if (frame.kind === "chunk") this.#addChunk(frame);
    else if (frame.kind === "event") this.#addEvent(frame);
    else if (frame.kind === "run") this.#addRun(frame);
  }

  #addChunk(frame) {
    const { id, author, provider_metadata: marks = {} } = frame.event;
    const [text, thinking] = ["text", "thinking"].map((kind) => membersOf(frame, kind).join(""));
    if (STREAM in marks) {
      const exchange = marks[CALL_ID] && this.#calls.find(marks[CALL_ID], marks[CALL_ID]);
      if (!exchange) return;
      const output = (this.outputs.get(exchange.id)?.text ?? "") + text;
      const end = output.length > OUTPUT_KEPT ? `…${output.slice(-OUTPUT_KEPT)}` : output;
      remember(this.outputs, exchange.id, { text: end, seq: frame.seq });
    } else if (text || thinking) {
      const before = this.answers.get(speaker(frame.event)) ?? { text: "", thinking: "" };
      const answer = { id, author, text: before.text + text, thinking: before.thinking + thinking };
      remember(this.answers, speaker(frame.event), answer);
    }
  }

  #addEvent(frame) {
    const { event } = frame;
    this.#calls.add(frame);
    if (event.author === "user" && membersOf(frame, "text").length) this.answers.clear();
    // Not every producer gives an answer the id of its chunks.
    const speaks = partsOf(frame).length && !membersOf(frame, "function_response").length;
    const ends = speaks || event.turn_complete || event.interrupted || event.error_code;
    if (ends || this.answers.get(speaker(event))?.id === event.id)
      this.answers.delete(speaker(event));
  }

  #addRun({ seq, run }) {
    if (run.status === "queued" || run.status === "running") {
      this.runs.set(run.id, run);
      return;
    }
    this.runs.delete(run.id);
    // A run that never started has no worker, and the answers are not its own.
    if (run.worker) this.answers.clear();
    if (run.status !== "done") remember(this.stoppedRuns, run.id, { seq, run });
  }
}

function speaker({ author, branch }) {
  return JSON.stringify([author, branch]);
}

function remember(map, key, value) {
  map.set(key, value);
  if (map.size > KEPT) map.delete(map.keys().next().value);
}
