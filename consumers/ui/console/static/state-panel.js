// A session's state with who wrote each key, and its artifacts, at the time that is looked at.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { json, someOf, table } from "./values.js";

const SCOPES = { "": "Session", "user:": "Shared by the user", "app:": "Shared by the app" };

export function statePanel(session) {
  return {
    subject: () => session.at,
    news: () => session.at ?? session.changedAt,
    async load(signal) {
      const [{ state }, blame] = await Promise.all([
        snapshot(session, signal),
        session.get("/blame", { at: session.at }, signal),
      ]);
      const byScope = Map.groupBy(
        Object.keys(state).sort(),
        (key) => /^(user:|app:)?/.exec(key)[0],
      );
      if (byScope.size === 0) return h("p.note", "No state is set.");
      const entry = (key) =>
        h(".entry", h("header", h("code", key), writer(session, blame[key])), json(state[key]));
      return Object.entries(SCOPES).map(
        ([prefix, title]) =>
          byScope.has(prefix) && h("section", h("h2", title), someOf(byScope.get(prefix), entry)),
      );
    },
  };
}

export function artifactsPanel(session) {
  return {
    subject: () => session.at,
    news: () => session.at ?? session.changedAt,
    async load(signal) {
      const artifacts = Object.entries((await snapshot(session, signal)).artifacts);
      return artifacts.length
        ? table(["Artifact", "Version"], artifacts)
        : h("p.note", "No artifact is saved.");
    },
  };
}

function snapshot(session, signal) {
  return session.at === null
    ? session.get("", { num_recent_events: 0 }, signal)
    : session.get(`/at/${session.at}`, {}, signal);
}

/** A link to the event that wrote a key. That of a shared key may be in another session. */
function writer(session, origin) {
  if (!origin?.session) return null;
  const [app, user, id] = session.ids;
  const isOwn = origin.user === user && origin.session === id;
  // A name may be written from right to left, and must not take the seq with it.
  const author = h("bdi", origin.author || "unnamed");
  const text = origin.seq ? [author, ` #${number(origin.seq)}`] : "first state";
  const href = linkTo([app, origin.user, origin.session], origin.seq);
  const onclick = (event) => {
    event.preventDefault();
    session.travel(origin.seq);
  };
  const attributes = {
    href,
    title: "Go to the event that wrote it",
    onclick: isOwn ? onclick : null,
  };
  return h("a", attributes, text, !isOwn && ` in ${origin.session}`);
}
