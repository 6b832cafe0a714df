// The scrolling list of a session's events. It draws those that the session holds, and asks for
// their neighbours as the reader nears an end.

import { KeyedList, h, setText } from "./dom.js";
import { counted } from "./format.js";
import { icon } from "./icons.js";
import { answerRow, eventRows } from "./rows.js";
import { showOutput } from "./tool-card.js";

const NEAR_PX = 400;
const LINE_PX = 24;
const AT_END_PX = 3;

export class Conversation {
  #session;
  #onSelect;
  #drawn = {};
  #scrolledTo = 0;
  #rows = new KeyedList(h(".rows", { onclick: ({ target }) => this.#onClick(target) }));
  #answers = new KeyedList(h(".answers"));
  #earlier = h("button.link.edge", { onclick: () => this.#session.loadEarlier() });
  #later = h("p.edge");
  #content = h(".column", this.#earlier, this.#rows.element, this.#answers.element, this.#later);
  #scroller = h(
    "section.conversation",
    {
      tabindex: 0,
      "aria-label": "Conversation",
      onscroll: () => this.#onScroll(),
      onkeydown: (event) => this.#onKey(event),
    },
    this.#content,
  );
  #toEnd = h(
    "button.to-end",
    { hidden: true, onclick: () => this.#session.travel(this.#session.at) },
    icon("down"),
    "Jump to the end",
  );

  element = h(".conversation-frame", this.#scroller, this.#toEnd);

  constructor(session, onSelect) {
    this.#session = session;
    this.#onSelect = onSelect;
    session.addEventListener("change", () => this.#draw());
    const stayAtEnd = () => session.isPinned && this.#scrollToEnd();
    new ResizeObserver(stayAtEnd).observe(this.#scroller);
    this.#content.addEventListener("load", stayAtEnd, { capture: true });
  }

  /** Selects the event after or before the selected one, or with none the last. */
  step(direction) {
    const { selected, last } = this.#session;
    const isShown = selected && this.#rows.get(selected.seq);
    const row = this.#rows.get(isShown ? selected.seq + direction : last);
    if (!row) return;
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
    this.#onScroll();
    this.#choose(row);
  }

  #onClick(target) {
    // A reader who unfolds something is no longer at the end, and must not be taken there.
    requestAnimationFrame(() => (this.#session.isPinned &&= this.#distanceToEnd() < AT_END_PX));
    this.#choose(target);
  }

  #choose(target) {
    const seq = Number(target.closest("[data-seq]")?.dataset.seq);
    const frame = this.#session.frames.find((each) => each.seq === seq);
    if (!frame) return;
    this.#session.select(frame);
    this.#onSelect();
  }

  #onKey(event) {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction || !event.target.matches(".event")) return;
    event.preventDefault();
    this.step(direction);
  }

  #draw() {
    const session = this.#session;
    const anchor = session.isPinned ? null : this.#firstInSight();
    const offset = anchor?.getBoundingClientRect().top;
    this.#drawRows();
    this.#drawActivity();
    this.#drawEdges();
    if (session.isPinned) {
      this.#scrollToEnd();
    } else if (anchor) {
      const shift =
        this.#rows.get(Number(anchor.dataset.seq))?.getBoundingClientRect().top - offset;
      if (shift) this.#scrollTo(this.#scroller.scrollTop + shift);
    }
    this.#loadNeighbours();
  }

  #drawRows() {
    const { frames, activity, selected } = this.#session;
    const stopped = [...activity.stoppedRuns.values()];
    if (frames !== this.#drawn.frames || stopped.at(-1) !== this.#drawn.lastStopped) {
      this.#rows.update(eventRows(frames, stopped));
      this.#drawn = { frames, lastStopped: stopped.at(-1) };
    }
    const [marked, chosen] = [
      this.#content.querySelector("[aria-current]"),
      this.#rows.get(selected?.seq),
    ];
    if (marked !== chosen) {
      marked?.removeAttribute("aria-current");
      chosen?.setAttribute("aria-current", "true");
    }
  }

  #drawActivity() {
    const { activity, at, isCurrent, frames, last, seq } = this.#session;
    if (activity.outputs.size) {
      for (const card of this.#content.querySelectorAll("[data-exchange]")) {
        const output = activity.outputs.get(card.dataset.exchange);
        if (output) showOutput(card, at === null || output.seq < at ? output.text : "");
      }
    }
    const answers = at === null && isCurrent && last === seq ? [...activity.answers] : [];
    const lastAuthor = frames.at(-1)?.event.author;
    this.#answers.update(
      answers.map(([speaker, { author }], i) =>
        answerRow(speaker, author, i > 0 || author !== lastAuthor),
      ),
    );
    for (const [speaker, { thinking, text }] of answers) {
      setText(this.#answers.get(speaker).querySelector(".musing"), thinking);
      setText(this.#answers.get(speaker).querySelector(".streaming"), text);
    }
  }

  #drawEdges() {
    const { first, last, end, seq, loads } = this.#session;
    const isBlank = loads > 0 && seq === 0 && !this.#answers.element.firstChild;
    const after = seq > last ? counted(seq - last, "later event") : "";
    setText(this.#earlier, first > 1 ? counted(first - 1, "earlier event") : "");
    setText(this.#later, isBlank ? "This session has no events yet." : after);
    this.#toEnd.hidden = this.#session.isPinned || (last >= end && this.#distanceToEnd() < NEAR_PX);
  }

  #onScroll() {
    // The console's own scrolling says nothing of what the reader wants.
    if (this.#scroller.scrollTop === this.#scrolledTo) return;
    const session = this.#session;
    // On the way down, the end may have moved on by a line.
    const reach = this.#scroller.scrollTop > this.#scrolledTo ? LINE_PX : AT_END_PX;
    this.#scrolledTo = this.#scroller.scrollTop;
    session.isPinned = this.#distanceToEnd() < reach && session.last >= session.end;
    this.#drawEdges();
    this.#loadNeighbours();
  }

  #loadNeighbours() {
    if (this.#distanceToEnd() < NEAR_PX) this.#session.loadLater();
    if (this.#scroller.scrollTop < NEAR_PX && !this.#session.isPinned) this.#session.loadEarlier();
  }

  #firstInSight() {
    const { top } = this.#scroller.getBoundingClientRect();
    const rows = [...this.#content.querySelectorAll("[data-seq]")];
    // The very first row loses its heading when the events before it arrive.
    return rows.find((row, i) => i > 0 && row.getBoundingClientRect().bottom > top);
  }

  #distanceToEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight;
  }

  #scrollToEnd() {
    this.#scrollTo(this.#scroller.scrollHeight);
  }

  #scrollTo(top) {
    this.#scroller.scrollTop = top;
    this.#scrolledTo = this.#scroller.scrollTop;
  }
}
