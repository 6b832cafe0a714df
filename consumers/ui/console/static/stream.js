// Reading a session's server-sent events. Unlike an EventSource, this keeps the key out of URLs.

import { parseJson, request } from "./api.js";

/** Three heartbeats. A connection can die without a word, as when a laptop sleeps. */
const SILENCE_MS = 45_000;

/** Gives lists of frames, which are empty for heartbeats, until the connection ends. */
export async function* readFrames(path, cursor, signal) {
  const hangUp = new AbortController();
  const query = cursor ? `?after=${encodeURIComponent(cursor)}` : "";
  const response = await request(`${path}/stream${query}`, {
    signal: AbortSignal.any([signal, hangUp.signal]),
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  // A browser has six connections to a host for all its tabs, so a hidden one gives up its own.
  document.addEventListener("visibilitychange", () => document.hidden && hangUp.abort(), {
    signal: hangUp.signal,
  });
  let unfinished = "";
  try {
    while (true) {
      const silence = setTimeout(() => hangUp.abort(), SILENCE_MS);
      const { value, done } = await reader.read().finally(() => clearTimeout(silence));
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      yield lines
        .filter((line) => line.startsWith("data: "))
        .map((line) => parseJson(line.slice(6)));
    }
  } finally {
    hangUp.abort();
  }
}
