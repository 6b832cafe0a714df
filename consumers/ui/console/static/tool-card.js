// A tool call with its output, its result and the time that it took.

import { h } from "./dom.js";
import { clipped, duration, isObject } from "./format.js";
import { icon } from "./icons.js";
import { briefly, json } from "./values.js";

const SUMMARY = 120;

export function toolCard(exchange) {
  const { id, call, result } = exchange;
  const { tone, text } = outcome(exchange);
  return h(
    "details.box.tool",
    { open: true, "data-exchange": id },
    h(
      "summary",
      icon("tool"),
      h("b", call.name || "tool"),
      h("span.arguments", inOneLine(call.args)),
      h("span.outcome", { "data-tone": tone }, tone === "good" && icon("check"), text),
    ),
    section("Call", json(call.args)),
    section("Output", h("pre.output", { tabindex: 0 }), { hidden: true }),
    result && section(exchange.closed ? "Result" : "So far", json(result.response)),
  );
}

/** Output comes by the chunk, so it is put into a card that stays. */
export function showOutput(card, text) {
  const output = card.querySelector(".output");
  if (output.textContent === text) return;
  const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
  output.parentElement.hidden = !text;
  output.textContent = text;
  if (isAtEnd) output.scrollTop = output.scrollHeight;
}

function outcome({ frame, result, resultFrame, closed, longRunning }) {
  if (!closed)
    return longRunning
      ? { tone: "warn", text: "Waiting" }
      : { tone: "idle", text: "No result yet" };
  // The two times may come from different clocks.
  const ms = new Date(resultFrame.event.timestamp) - new Date(frame.event.timestamp);
  const took = ms >= 0 ? duration(ms) : "";
  return result.response?.error
    ? { tone: "bad", text: `Failed ${took}` }
    : { tone: "good", text: took };
}

function section(title, body, attributes = {}) {
  return h(".tool-section", attributes, h("span.label", title), body);
}

function inOneLine(args) {
  if (!isObject(args)) return args == null ? "" : briefly(args, SUMMARY);
  const named = Object.entries(args).map(([name, value]) => `${name}: ${briefly(value, SUMMARY)}`);
  return clipped(named.join(", "), SUMMARY);
}
