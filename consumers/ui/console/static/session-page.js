// The page of one session: its conversation, the slider, the message box and the inspector.

import { linkTo } from "./address.js";
import { askToFork } from "./commands.js";
import { composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { h, setText } from "./dom.js";
import { number } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { inspector } from "./inspector.js";
import { scrubber } from "./scrubber.js";
import { Session } from "./session.js";
import { onKeys } from "./shortcuts.js";
import { coalesced } from "./tasks.js";

const STATUSES = {
  loading: ["idle", "Loading"],
  live: ["good", "Live"],
  reconnecting: ["warn", "Reconnecting"],
  deleted: ["bad", "Deleted"],
  refused: ["bad", "Unavailable"],
};

export function sessionPage(ids, at, context) {
  const { signal } = context;
  const session = new Session(ids, at, signal);
  const panels = inspector(session, signal);
  const conversation = new Conversation(session, () => panels.show("Event"));
  const slider = scrubber(session);
  const box = composer(session, context);
  const fork = () => session.loads > 0 && askToFork(ids, session.end);
  const forkButton = h("button", { onclick: fork, disabled: true }, icon("fork"), "Fork");
  const status = h("span.pill", { role: "status", "data-tone": "idle" }, "Loading");
  const problem = h("p.banner", { role: "alert" });

  // Browsers limit how often the address may change.
  const keepAddress = coalesced(
    () => {
      const link = linkTo(ids, session.at);
      if (location.hash !== link) history.replaceState(null, "", link);
    },
    { signal, pauseMs: 400 },
  );
  let addressed = at;

  session.addEventListener("change", () => {
    const isPast = session.at !== null && session.status === "live";
    const [tone, text] = isPast
      ? ["info", `As of event ${number(session.at)}`]
      : STATUSES[session.status];
    status.dataset.tone = tone;
    setText(status, text);
    setText(problem, session.status === "deleted" ? "This session was deleted." : session.problem);
    forkButton.disabled = session.loads === 0;
    if (addressed !== session.at) keepAddress();
    addressed = session.at;
  });
  onKeys(
    {
      j: () => conversation.step(1),
      k: () => conversation.step(-1),
      "[": () => slider.step(-1),
      "]": () => slider.step(1),
      l: () => session.travel(null),
      m: box.focus,
      f: fork,
    },
    signal,
  );

  const crumbs = [1, 2].map((depth) =>
    h("a", { href: linkTo(ids.slice(0, depth)) }, ids[depth - 1]),
  );
  const page = h(
    ".session",
    h(
      "header.bar",
      h(".crumbs", crumbs, h("h1", { title: ids[2] }, ids[2])),
      status,
      forkButton,
      iconButton("panel", "Show or hide the inspector", () => page.classList.toggle("toggled")),
    ),
    h(".stage", problem, conversation.element, h(".dock", slider.element, box.element)),
    panels.element,
  );
  return page;
}
