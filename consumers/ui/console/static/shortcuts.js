// Single keys that work anywhere but in a text box or a dialog.

import { showDialog } from "./dialogs.js";
import { h } from "./dom.js";

const SHORTCUTS = [
  [["/"], "Search by id"],
  [["j", "k"], "Select the next or the previous event"],
  [["[", "]"], "Go back or forward in time by one event"],
  [["l"], "Return to now"],
  [["m"], "Write a message"],
  [["f"], "Fork the session"],
  [["Esc"], "Leave a text box or a dialog"],
  [["?"], "Show this list"],
];

export function onKeys(actions, signal) {
  const handle = (event) => {
    // AltGr, which many keyboards need for brackets, can show as Ctrl with Alt.
    if (event.metaKey || (event.ctrlKey && !event.altKey)) return;
    if (document.querySelector("dialog")) return;
    if (event.target.matches("textarea, input:not([type=range])")) {
      if (event.key === "Escape") event.target.blur();
    } else if (Object.hasOwn(actions, event.key)) {
      event.preventDefault();
      actions[event.key]();
    }
  };
  addEventListener("keydown", handle, { signal });
}

export function showShortcuts() {
  const rows = SHORTCUTS.map(([keys, meaning]) => [
    h(
      "dt",
      keys.map((key) => h("kbd", key)),
    ),
    h("dd", meaning),
  ]);
  showDialog({ title: "Keyboard shortcuts", body: h("dl.shortcuts", rows) });
}
