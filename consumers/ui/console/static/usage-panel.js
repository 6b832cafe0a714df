// The tokens that a whole session has used, by author.

import { get } from "./api.js";
import { h } from "./dom.js";
import { asDouble, cost, number } from "./format.js";
import { facts, table } from "./values.js";

const COUNTS = {
  prompt_token_count: "Input",
  cache_read_input_token_count: "Read from cache",
  cache_creation_input_token_count: "Written to cache",
  audio_input_token_count: "Audio input",
  candidates_token_count: "Output",
  thinking_token_count: "Thinking",
  audio_output_token_count: "Audio output",
  total_token_count: "Total",
  responses: "Responses",
};

export function usageFacts(usage) {
  const counts = Object.entries(COUNTS).map(([field, name]) => [
    name,
    usage[field] && number(usage[field]),
  ]);
  return facts({ ...Object.fromEntries(counts), Cost: usage.cost && cost(usage.cost) });
}

/** Each event is counted once: a later load goes on from where the last one ended. */
export function usagePanel(session) {
  let tally = {};
  return {
    news: () => session.seq,
    async load(signal, showSoFar) {
      if (tally.loads !== session.loads)
        tally = { loads: session.loads, next: 1, authors: new Map(), all: {} };
      const end = session.seq;
      while (tally.next <= end) {
        const page = await get(`console/${session.path}/usage`, { first_seq: tally.next }, signal);
        if (page.next_seq === tally.next) break;
        tally.next = page.next_seq;
        for (const [author, usage] of Object.entries(page.authors)) {
          tally.authors.set(author, sum(tally.authors.get(author), usage));
          tally.all = sum(tally.all, usage);
        }
        if (tally.next <= end)
          showSoFar(h("p.note", `Counting: ${number(tally.next - 1)} of ${number(end)} events.`));
      }
      return view(tally);
    },
  };
}

function sum(before = {}, more) {
  const total = { ...before };
  for (const field in more) total[field] = (total[field] ?? 0) + asDouble(more[field]);
  return total;
}

function view({ authors, all }) {
  if (authors.size === 0) return h("p.note", "No event reports token use.");
  const fields = ["prompt_token_count", "candidates_token_count", "total_token_count"];
  const rows = [...authors].map(([author, usage]) => [
    author,
    ...fields.map((field) => usage[field] ?? 0),
  ]);
  return [
    h("section", h("h2", "Whole session"), usageFacts(all)),
    h(
      "section",
      h("h2", "By author"),
      table(["Author", ...fields.map((field) => COUNTS[field])], rows),
    ),
  ];
}
