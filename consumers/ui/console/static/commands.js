// What the console can do to the log, each behind a dialog.

import { linkTo } from "./address.js";
import { pathOf, post, randomId } from "./api.js";
import { showDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { number } from "./format.js";

export function askToCreate([app = "", user = ""]) {
  showDialog({
    title: "New session",
    fields: { App: app, User: user, "Session id": randomId() },
    action: "Create",
    async submit(...ids) {
      // A browser would take these for steps in the path.
      if (ids.some((id) => /^\.\.?$/.test(id))) throw new Error("An id cannot be . or .. alone.");
      await post(pathOf(ids));
      return linkTo(ids);
    },
  });
}

export function askToFork(ids, at) {
  showDialog({
    title: `Fork at event ${number(at)}`,
    body: h(
      "p.muted",
      "The new session has the events up to this one. The original stays as it is.",
    ),
    fields: { "New session id": `${ids[2]}-fork-${at}` },
    action: "Fork",
    async submit(session) {
      await post(`${pathOf(ids)}/fork`, { session, at });
      return linkTo([ids[0], ids[1], session]);
    },
  });
}

export function askToRewind(ids, invocationId, onDone) {
  showDialog({
    title: "Rewind to before this turn?",
    body: h(
      "p.muted",
      "Agents stop seeing this turn and all after it, and the session's own state goes back to ",
      "what it was. Nothing is erased: the rewind is one more event.",
    ),
    action: "Rewind",
    async submit() {
      await post(`${pathOf(ids)}/rewind`, { before: invocationId });
      onDone();
    },
  });
}
