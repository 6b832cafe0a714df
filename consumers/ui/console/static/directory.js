// The sidebar's list: apps, then an app's users, then a user's sessions.

import { linkTo } from "./address.js";
import { LEVELS, get, pathOf } from "./api.js";
import { KeyedList, h, setChildren, setText } from "./dom.js";
import { ago, counted } from "./format.js";
import { icon, iconButton } from "./icons.js";
import { coalesced, repeat } from "./tasks.js";

const PAGE = 40;
const REFRESH_MS = 10_000;

export class Directory {
  #ids = [];
  /** The id after which each page starts, up to the one that is shown. */
  #starts = [""];
  #page = { entries: [], more: false };
  #isStale = true;
  /** Whether Enter was pressed, perhaps before the matches had come. */
  #opensFirst = false;

  #heading = h(".directory-heading");
  #search = h("input", { type: "search", spellcheck: "false", oninput: () => this.#turnTo([""]) });
  #list = new KeyedList(h(".entries"));
  #note = h("p.note", { role: "status" });
  #previous = iconButton("back", "Previous page", () => this.#turnTo(this.#starts.slice(0, -1)));
  #next = iconButton("forward", "Next page", () => {
    if (!this.#isStale) this.#turnTo([...this.#starts, this.#page.entries.at(-1).id]);
  });
  #pageNumber = h("span");
  #pager = h(".pager", { hidden: true }, this.#previous, this.#pageNumber, this.#next);
  #refresh;

  element = h(
    "nav.directory",
    { "aria-label": "Directory", onkeydown: (event) => this.#onKey(event) },
    this.#heading,
    h(".search", icon("search"), this.#search, h("kbd", { "aria-hidden": "true" }, "/")),
    h(".scroller", this.#list.element, this.#note),
    this.#pager,
  );

  constructor(signal) {
    this.#refresh = coalesced(() => this.#load(signal), { signal, pauseMs: 100 });
    repeat(() => document.hidden || this.#refresh(), REFRESH_MS, signal);
  }

  get #parent() {
    return this.#ids.slice(0, 2);
  }

  get #view() {
    return JSON.stringify([this.#parent, this.#search.value, this.#starts]);
  }

  focus() {
    this.#search.focus();
    this.#search.select();
  }

  show(ids) {
    const before = pathOf(this.#parent);
    const hadFocus = this.element.contains(document.activeElement);
    this.#ids = ids;
    this.#opensFirst = false;
    const parent = this.#parent;
    const level = LEVELS[parent.length];
    const crumbs = ["Apps", ...parent].map((name, depth) =>
      h("a", { href: linkTo(parent.slice(0, depth)), title: name }, name),
    );
    setChildren(this.#heading, crumbs);
    this.#search.placeholder = this.#search.ariaLabel = `Search ${level} by id`;
    if (pathOf(parent) !== before) {
      this.#search.value = "";
      this.#page = { entries: [], more: false };
      this.#turnTo([""]);
      if (hadFocus) this.#search.focus();
    } else {
      this.#refresh();
    }
    this.#draw();
  }

  #turnTo(starts) {
    if (starts.length === 0) return;
    this.#starts = starts;
    this.#isStale = true;
    this.#opensFirst = false;
    this.#refresh();
  }

  async #load(signal) {
    const view = this.#view;
    const prefix = this.#search.value;
    const query = { prefix, after: this.#starts.at(-1), limit: PAGE };
    try {
      const page = await get(`console/${pathOf(this.#parent)}`, query, signal);
      if (view !== this.#view) return;
      if (this.#isStale) this.#list.element.parentElement.scrollTop = 0;
      this.#page = page;
      this.#isStale = false;
      const none = prefix ? "No id starts with that." : `No ${LEVELS[this.#parent.length]} yet.`;
      setText(this.#note, page.entries.length ? "" : none);
      this.#draw();
    } catch (error) {
      setText(this.#note, error.message);
    }
  }

  #draw() {
    this.#list.update(this.#page.entries.map((entry) => this.#item(entry)));
    this.#previous.disabled = this.#starts.length === 1;
    this.#next.disabled = !this.#page.more;
    this.#pager.hidden = this.#previous.disabled && this.#next.disabled;
    setText(this.#pageNumber, `Page ${this.#starts.length}`);
    if (this.#opensFirst && !this.#isStale) {
      this.#opensFirst = false;
      this.#list.element.firstChild?.click();
    }
  }

  #item({ id, seq, updated }) {
    const href = linkTo([...this.#parent, id]);
    const isOpen = id === this.#ids[2];
    const details = updated && `${counted(seq, "event")} · ${ago(updated)}`;
    const build = () =>
      h(
        `a.item.${details ? "two-lines" : ""}`,
        { href, title: id, "aria-current": isOpen && "page" },
        h("span.name", id),
        details ? h("span.details", details) : icon("forward"),
      );
    return { key: href, version: `${isOpen} ${details}`, build };
  }

  #onKey(event) {
    const stops = [this.#search, ...this.#list.element.children];
    const place = stops.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && place >= 0) {
      event.preventDefault();
      stops[place + step]?.focus();
    } else if (event.key === "Enter" && place === 0) {
      this.#opensFirst = true;
      this.#draw();
    }
  }
}
