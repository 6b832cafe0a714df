// The tabs beside the conversation. Only the open one reads anything.

import { h, setChildren } from "./dom.js";
import { eventPanel } from "./event-panel.js";
import { artifactsPanel, statePanel } from "./state-panel.js";
import { coalesced, sleep } from "./tasks.js";
import { usagePanel } from "./usage-panel.js";

const LEAST_REST_MS = 200;
const RETRY_MS = 3000;

/**
 * A panel is `{load, subject, news}`. `load(signal, showSoFar)` gives its content, and the signal
 * aborts when its tab is left. It is called again at once when the reader changes the `subject`,
 * and at leisure when the session changes the `news`.
 */
export function inspector(session, signal) {
  const panels = {
    State: statePanel(session),
    Event: eventPanel(session),
    Artifacts: artifactsPanel(session),
    Tokens: usagePanel(session),
  };
  const names = Object.keys(panels);
  const body = h(".panel", { role: "tabpanel", tabindex: 0 });
  const tabs = names.map((name) => h("button", { role: "tab", onclick: () => show(name) }, name));
  const subject = () => `${open} ${session.loads} ${panels[open].subject?.()}`;
  const news = () => panels[open].news?.();
  const refresh = coalesced(load, { signal });
  const refreshLater = coalesced(() => sleep(restMs, signal).then(refresh), { signal });
  let open = null;
  let leaving = new AbortController();
  let loaded = {};
  let restMs = LEAST_REST_MS;

  async function load() {
    if (session.loads === 0) return setChildren(body);
    if (loaded.subject === subject() && loaded.news === news()) return;
    const start = performance.now();
    const untilLeft = AbortSignal.any([signal, leaving.signal]);
    const put = (content) => {
      if (untilLeft.aborted) return;
      if (body.contains(document.activeElement)) body.focus();
      setChildren(body, content);
    };
    loaded = { subject: subject(), news: news() };
    try {
      put(await panels[open].load(untilLeft, put));
      // Blame reads a whole session, so a long and busy one must not keep the gateway at it.
      restMs = Math.max(LEAST_REST_MS, 4 * (performance.now() - start));
    } catch (error) {
      if (untilLeft.aborted) return;
      put(h("p.problem", error.message));
      loaded.news = null;
      restMs = RETRY_MS;
      refreshLater();
    }
  }

  function show(name) {
    if (name === open) return;
    leaving.abort();
    leaving = new AbortController();
    open = body.ariaLabel = name;
    loaded = {};
    setChildren(body);
    tabs.forEach((tab, i) => {
      tab.ariaSelected = names[i] === name;
      tab.tabIndex = names[i] === name ? 0 : -1;
    });
    refresh();
  }

  function onkeydown({ key }) {
    const step = { ArrowRight: 1, ArrowLeft: names.length - 1 }[key];
    if (!step) return;
    const next = (names.indexOf(open) + step) % names.length;
    show(names[next]);
    tabs[next].focus();
  }

  session.addEventListener("change", () => {
    if (loaded.subject !== subject()) refresh();
    else if (loaded.news !== news()) refreshLater();
  });
  show("State");
  const tabList = h(".tabs", { role: "tablist", onkeydown }, tabs);
  return { element: h("aside.inspector", { "aria-label": "Inspector" }, tabList, body), show };
}
