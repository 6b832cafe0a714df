// The box that sends a message, and the runs that it has started.

import { post, randomId } from "./api.js";
import { membersOf } from "./calls.js";
import { KeyedList, h, setText } from "./dom.js";
import { clipped } from "./format.js";
import { icon } from "./icons.js";

export function composer(session, { monitor, signal }) {
  const runs = new KeyedList(h(".runs", { role: "status" }));
  const problem = h("p.problem", { role: "alert" });
  const label = `Message as ${session.ids[1]}`;
  const input = h("textarea", { rows: 1, placeholder: label, "aria-label": "Message", onkeydown });
  const send = h("button.primary.square", { "aria-label": "Send", title: "Send" }, icon("up"));
  const form = h("form.message-box", { onsubmit }, input, send);
  let unsent = null;

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const message = input.value;
    if (!message.trim() || input.readOnly) return;
    // A send that failed may have arrived. With the same id, trying again starts no second run.
    if (unsent?.message !== message) unsent = { message, run_id: randomId() };
    input.readOnly = true;
    if (await attempt("/runs", unsent)) {
      unsent = null;
      input.value = "";
      session.travel(null);
    }
    input.readOnly = false;
  }

  async function attempt(rest, body) {
    try {
      await post(session.path + rest, body);
      setText(problem, "");
      return true;
    } catch (error) {
      setText(problem, error.message);
      return false;
    }
  }

  function runItem(run) {
    const isUnserved = monitor.latest?.unserved_apps.includes(session.ids[0]);
    const queued = isUnserved ? "Queued, but no worker serves this app" : "Queued";
    const status = run.stop ? "Stopping" : run.status === "running" ? "Running" : queued;
    const said = run.message ? membersOf({ event: run.message }, "text").join("") : "";
    const onclick = () => attempt(`/runs/${encodeURIComponent(run.id)}/cancel`);
    const build = () =>
      h(
        ".run",
        h("span.light", { "data-tone": run.status === "running" ? "good" : "warn" }),
        h("b", status),
        h("span.said", clipped(said, 200)),
        !run.stop && h("button.link", { onclick }, run.status === "running" ? "Stop" : "Cancel"),
      );
    return { key: run.id, version: status, build };
  }

  function draw() {
    if (session.isCurrent) runs.update([...session.activity.runs.values()].map(runItem));
    input.disabled = send.disabled = session.isGone;
  }

  session.addEventListener("change", draw);
  monitor.addEventListener("change", draw, { signal });
  return { element: h(".composer", runs.element, problem, form), focus: () => input.focus() };
}
