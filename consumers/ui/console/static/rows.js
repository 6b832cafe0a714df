// The rows of a conversation, as items for a `KeyedList`.

import { linkTo } from "./address.js";
import { CallTracker, membersOf, partsOf } from "./calls.js";
import { h } from "./dom.js";
import { changeChips, effectViews, notice } from "./effects.js";
import { clock, date, number } from "./format.js";
import { icon } from "./icons.js";
import { box, joined, partView } from "./parts.js";
import { toolCard } from "./tool-card.js";
import { json } from "./values.js";

const HUES = 6;

/** A row for each event, each followed by the runs that were stopped after it. */
export function eventRows(frames, stoppedRuns) {
  const calls = new CallTracker();
  const exchanges = frames.map((frame) => calls.add(frame));
  const rewound = rewoundSeqs(frames);
  const stopped = Map.groupBy(stoppedRuns, ({ seq }) => seq);
  const events = frames.flatMap((frame, i) => {
    const before = frames[i - 1]?.event;
    const { author, branch, invocation_id: turn } = frame.event;
    const opens =
      !before ||
      before.author !== author ||
      before.branch !== branch ||
      before.invocation_id !== turn;
    const isRewound = rewound.has(frame.seq);
    const progress = [...exchanges[i].values()].map((each) => each.resultFrame?.seq ?? 0);
    const row = {
      key: frame.seq,
      version: `${frame.cursor} ${opens} ${isRewound} ${progress}`,
      build: () => eventRow(frame, exchanges[i], { opens, isRewound }),
    };
    const fork = frame.forked_from?.seq === frame.seq ? [forkRow(frame)] : [];
    return [row, ...fork, ...(stopped.get(frame.seq) ?? []).map(stoppedRow)];
  });
  return [...(frames[0]?.seq > 1 ? [] : (stopped.get(0) ?? []).map(stoppedRow)), ...events];
}

/** The row of an answer that is being written. Its text is put in as it comes. */
export function answerRow(speaker, author, opens) {
  const body = [h("p.text.musing"), h("p.text.streaming")];
  const build = () => row("article.answer", { "aria-busy": "true" }, author, opens && [], body);
  return { key: speaker, version: opens, build };
}

function eventRow(frame, exchanges, { opens, isRewound }) {
  const { event, seq } = frame;
  const marks = [];
  const views = joined(partsOf(frame)).flatMap((part) => {
    const { function_call: call, function_response: result } = part;
    const own = partView(part);
    if (call) own.push(toolCard(exchanges.get(call)));
    if (result && exchanges.has(result)) {
      marks.push(
        h("span.returned", icon("reply"), `${exchanges.get(result).call.name ?? "tool"} returned`),
      );
    } else if (result) {
      own.push(box(`Result of ${result.name ?? "a tool"}`, json(result.response)));
    }
    return own;
  });
  marks.push(...changeChips(event));
  views.push(...effectViews(event, membersOf(frame, "text").join("")));
  if (marks.length) views.push(h(".chips", marks));
  if (views.length === 0) views.push(h("p.muted", "No content"));

  const time = h(
    "time",
    { title: `${date(event.timestamp)}, ${clock(event.timestamp)}` },
    clock(event.timestamp),
  );
  const details = [
    event.branch && h("span.branch", event.branch),
    time,
    isRewound && h("span.pill", "Rewound"),
  ];
  const attributes = { "data-seq": seq, tabindex: -1, "aria-label": `Event ${seq}` };
  const element = row(
    `article.event.${isRewound ? "rewound" : ""}`,
    attributes,
    event.author,
    opens && details,
    views,
  );
  element.append(h("span.seq", number(seq)));
  return element;
}

function forkRow({ key: [app, user], forked_from: { session, seq } }) {
  const origin = () => h("a", { href: linkTo([app, user, session], seq) }, session);
  return {
    key: "fork",
    build: () => h("p.divider", icon("fork"), h("span", "Forked from ", origin())),
  };
}

function stoppedRow({ run }) {
  const [tone, ending] =
    run.status === "failed" ? ["bad", "failed"] : ["idle", `was ${run.status}`];
  const view = () => notice(tone, "alert", `The run ${ending}. ${run.error ?? ""}`);
  return { key: `run ${run.id}`, build: () => row("", {}, "", false, view()) };
}

/** With `details`, the row opens with its author's name. */
function row(name, attributes, author = "", details, body) {
  const isUser = author === "user";
  const initial = [...author.slice(0, 2)][0]?.toUpperCase() ?? "?";
  return h(
    `${name}.row.${details ? "opens" : ""}.${isUser ? "from-user" : `hue-${hueOf(author)}`}`,
    attributes,
    details && h("span.avatar", { "aria-hidden": "true" }, initial),
    h(".body", details && h("header", h("b", author || "unnamed"), details), body),
  );
}

function hueOf(author) {
  return [...author.slice(0, 64)].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % HUES;
}

/** As `active_events` in `schema/views.py`: a turn not among the frames began before them. */
function rewoundSeqs(frames) {
  const rewound = new Set();
  let hiddenFrom = Infinity;
  for (const { seq, event } of frames.toReversed()) {
    const turn = event.actions?.rewind_before_invocation_id;
    if (seq >= hiddenFrom) rewound.add(seq);
    else if (turn) hiddenFrom = frames.find((each) => each.event.invocation_id === turn)?.seq ?? 0;
  }
  return rewound;
}
