// The first page: the sessions that were written to last.

import { linkTo } from "./address.js";
import { get } from "./api.js";
import { askToCreate } from "./commands.js";
import { KeyedList, h, setText } from "./dom.js";
import { ago, number } from "./format.js";
import { icon } from "./icons.js";
import { repeat } from "./tasks.js";

const REFRESH_MS = 3000;

export function recentPage(ids, { signal }) {
  const rows = new KeyedList(h("tbody"));
  const problem = h("p.problem", { role: "alert" });
  const columns = [h("th", "Session"), h("th", "App"), h("th", "User")];
  const head = h("thead", h("tr", columns, h("th.number", "Events"), h("th.number", "Updated")));
  const table = h(".card", { hidden: true }, h("table.linked", head, rows.element));
  const empty = h(
    ".card.empty",
    { hidden: true },
    h("h2", "No recent sessions"),
    h(
      "p",
      "Append an event, bring in recordings with ",
      h("code", "turnlog import"),
      ", or create a session.",
    ),
  );

  async function refresh() {
    try {
      const sessions = await get("console/recent", {}, signal);
      rows.update(sessions.map(row));
      table.hidden = sessions.length === 0;
      empty.hidden = sessions.length > 0;
      setText(problem, "");
    } catch (error) {
      setText(problem, error.message);
    }
  }

  repeat(() => document.hidden || refresh(), REFRESH_MS, signal);
  return h(
    ".page",
    h(
      "header",
      h("div", h("h1", "Sessions"), h("p.muted", "The latest activity, in all apps.")),
      h("button.primary", { onclick: () => askToCreate(ids) }, icon("plus"), "New session"),
    ),
    problem,
    table,
    empty,
  );
}

function row({ key, seq, updated }) {
  const [app, user, session] = key;
  const build = () =>
    h(
      "tr",
      { tabindex: -1 },
      h("td", h("a", { href: linkTo(key) }, session)),
      [app, user].map((id) => h("td.muted", id)),
      h("td.number", number(seq)),
      h("td.number.muted", ago(updated)),
    );
  return { key: linkTo(key), version: `${seq} ${ago(updated)}`, build };
}
