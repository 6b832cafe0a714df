// The frame around every page: the sidebar, and the page that the address names.

import { HEALTH, linkTo, readAddress } from "./address.js";
import { Directory } from "./directory.js";
import { h, setChildren } from "./dom.js";
import { healthPage } from "./health.js";
import { icon, iconButton } from "./icons.js";
import { Monitor } from "./monitor.js";
import { recentPage } from "./recent.js";
import { sessionPage } from "./session-page.js";
import { onKeys, showShortcuts } from "./shortcuts.js";
import { brand } from "./sign-in.js";
import { switchTheme } from "./theme.js";

export function shell({ signal, signOut }) {
  const monitor = new Monitor(signal);
  const directory = new Directory(signal);
  const main = h("main", { tabindex: -1 });
  const light = h("span.light", { role: "img" });
  const recentLink = h("a.item", { href: linkTo([]) }, icon("list"), "Sessions");
  const healthLink = h("a.item", { href: HEALTH }, icon("pulse"), "Health", light);
  let leaving = new AbortController();

  function showPage() {
    const { isHealth, ids, at } = readAddress();
    // Left open over the next page, a dialog would seem to act on that one.
    document.querySelector("dialog")?.close();
    leaving.abort();
    leaving = new AbortController();
    const context = { monitor, signal: AbortSignal.any([signal, leaving.signal]) };
    if (isHealth) setChildren(main, healthPage(context));
    else if (ids.length === 3) setChildren(main, sessionPage(ids, at, context));
    else setChildren(main, recentPage(ids, context));
    document.title = `${isHealth ? "Health" : (ids.at(-1) ?? "Sessions")} · turnlog`;
    recentLink.ariaCurrent = isHealth ? null : "page";
    healthLink.ariaCurrent = isHealth ? "page" : null;
    directory.show(ids);
  }

  function showLight() {
    light.dataset.tone = monitor.verdict.tone;
    light.ariaLabel = light.title = monitor.verdict.text;
  }

  addEventListener("hashchange", showPage, { signal });
  monitor.addEventListener("change", showLight);
  onKeys({ "/": () => directory.focus(), "?": showShortcuts }, signal);
  showLight();
  showPage();
  return h(
    ".shell",
    h("button.skip", { onclick: () => main.focus() }, "Skip to the page"),
    h(
      "aside.sidebar",
      { "aria-label": "Navigation" },
      brand(),
      h("nav.pages", { "aria-label": "Pages" }, recentLink, healthLink),
      directory.element,
      h(
        "footer",
        iconButton("theme", "Switch between light and dark", switchTheme),
        iconButton("keyboard", "Keyboard shortcuts", showShortcuts),
        iconButton("exit", "Forget the key", () => signOut()),
      ),
    ),
    main,
  );
}
