// The selected event: who and when, what it changed, and all of it as JSON.

import { askToFork, askToRewind } from "./commands.js";
import { h } from "./dom.js";
import { clock, date, number } from "./format.js";
import { icon } from "./icons.js";
import { usageFacts } from "./usage-panel.js";
import { facts, json, someOf } from "./values.js";

export function eventPanel(session) {
  return {
    subject: () => session.selected?.cursor,
    async load(signal, showSoFar) {
      const frame = session.selected;
      if (!frame)
        return h(
          "p.note",
          "Select an event with a click, or with ",
          h("kbd", "j"),
          " and ",
          h("kbd", "k"),
          ".",
        );
      const { seq, event } = frame;
      const { state_delta: delta = {}, removed_keys: removed = [] } = event.actions ?? {};
      const keys = [...new Set([...Object.keys(delta), ...removed])];
      const changes = keys.length > 0 && h("section", h("h2", "State change"));
      const content = [
        h("section", h("h2", `Event ${number(seq)}`), about(event), actions(session, frame)),
        changes,
        event.usage_metadata && h("section", h("h2", "Tokens"), usageFacts(event.usage_metadata)),
        h("section.raw", h("h2", "Raw event"), json(event)),
        frame.earlier && h("section.raw", h("h2", "Streamed before it"), json(frame.earlier)),
      ];
      if (changes) {
        showSoFar(content);
        const { state } = await session.get(`/at/${seq - 1}`, {}, signal);
        changes.append(...someOf(keys, (key) => change(key, state, delta, removed.includes(key))));
      }
      return content;
    },
  };
}

function about({ author, timestamp, invocation_id: turn, branch }) {
  return facts({
    Author: author,
    Time: `${date(timestamp)}, ${clock(timestamp)}`,
    Turn: turn && h("code", turn),
    Branch: branch,
  });
}

function actions(session, { seq, event: { invocation_id: turn } }) {
  const rewind = () => askToRewind(session.ids, turn, () => session.travel(null));
  return h(
    ".buttons",
    h("button", { onclick: () => session.travel(seq) }, icon("clock"), "Go here"),
    h("button", { onclick: () => askToFork(session.ids, seq) }, icon("fork"), "Fork here"),
    turn && h("button", { onclick: rewind }, icon("rewind"), "Rewind"),
  );
}

function change(key, before, after, isRemoved) {
  const existed = Object.hasOwn(before, key);
  const entry = (note, ...values) =>
    h(".entry", h("header", h("code", key), h("span.muted", note)), ...values);
  if (existed && !isRemoved && JSON.stringify(before[key]) === JSON.stringify(after[key]))
    return entry("unchanged", json(after[key]));
  return entry(
    isRemoved ? "removed" : existed ? "" : "new",
    existed && h("del", json(before[key])),
    !isRemoved && h("ins", json(after[key])),
  );
}
