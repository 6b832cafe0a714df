// What an event does, beside what it says.

import { h } from "./dom.js";
import { clipped, counted } from "./format.js";
import { icon } from "./icons.js";
import { box } from "./parts.js";
import { briefly, json } from "./values.js";

const MOST_CHIPS = 8;

export function notice(tone, iconName, text) {
  return h(".notice", { "data-tone": tone }, icon(iconName), h("span", clipped(text, 2000)));
}

/** Small marks for each key and artifact that the event sets or removes. */
export function changeChips({ actions = {} }) {
  const changes = [
    ...Object.entries(actions.state_delta ?? {}).map(
      ([key, value]) =>
        () =>
          h("span.chip.change", h("b", key), h("span", `= ${briefly(value, 44)}`)),
    ),
    ...Object.entries(actions.artifact_delta ?? {}).map(
      ([name, version]) =>
        () =>
          h("span.chip", icon("file"), h("b", name), h("span", `v${briefly(version, 20)}`)),
    ),
    ...[...(actions.removed_keys ?? []), ...(actions.removed_artifacts ?? [])].map(
      (name) => () => h("span.chip.change", h("b", name), h("span", "removed")),
    ),
  ];
  const rest = changes.length - MOST_CHIPS;
  return [
    ...changes.slice(0, MOST_CHIPS).map((build) => build()),
    ...(rest > 0 ? [h("span.chip", `and ${counted(rest, "more change")}`)] : []),
  ];
}

export function* effectViews(event, text) {
  const { actions = {}, error_code: code, error_message: message, finish_reason: reason } = event;
  // The nodes of a google-adk workflow hand on an output, and often say nothing.
  const output = event.extra?.output;
  if (output != null && output !== text) yield box("Output", json(output));
  if (actions.tool_confirmation) {
    yield notice(
      "warn",
      "clock",
      `Asks to approve ${actions.tool_confirmation.tool_name ?? "a call"}`,
    );
  }
  for (const { hint = "" } of Object.values(actions.requested_tool_confirmations ?? {})) {
    yield notice("warn", "clock", `Asks for approval. ${hint}`);
  }
  if (actions.tool_confirmation_decision === "approve")
    yield notice("good", "check", "Approves the call");
  if (actions.tool_confirmation_decision === "deny")
    yield notice("warn", "alert", "Denies the call");
  if (actions.transfer_to_agent)
    yield notice("info", "arrow", `Transfers to ${actions.transfer_to_agent}`);
  if (actions.route != null)
    yield notice("info", "arrow", `Takes the route ${briefly(actions.route, 200)}`);
  if (actions.escalate) yield notice("warn", "up", "Escalates");
  if (actions.compaction) {
    const summary = (actions.compaction.compacted_content.parts ?? []).map(
      (part) => part.text ?? "",
    );
    yield notice("idle", "list", `Sums up earlier events: ${summary.join("")}`);
  }
  if (actions.rewind_before_invocation_id) {
    yield notice(
      "info",
      "rewind",
      `Rewinds to before the turn ${actions.rewind_before_invocation_id}`,
    );
  }
  if (event.interrupted) yield notice("warn", "alert", "Interrupted");
  if (reason && reason !== "STOP" && reason !== code)
    yield notice("warn", "alert", `Stopped early: ${reason}`);
  if (code || message) yield notice("bad", "alert", [code, message].filter(Boolean).join(": "));
}
