// The slider over a session's events.

import { h, setText } from "./dom.js";
import { number } from "./format.js";
import { iconButton } from "./icons.js";

export function scrubber(session) {
  const goTo = (seq) => session.travel(seq >= session.seq ? null : seq);
  const step = (direction) => goTo(session.end + direction);
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 0,
    "aria-label": "Time, by event",
    oninput: () => goTo(slider.valueAsNumber),
  });
  const place = h("span.place");
  const now = h("button.now", { onclick: () => session.travel(null) }, "Now");

  session.addEventListener("change", () => {
    const { at, end, seq } = session;
    slider.max = seq;
    slider.value = end;
    slider.style.setProperty("--filled", `${seq ? (100 * end) / seq : 100}%`);
    slider.ariaValueText = `Event ${number(end)} of ${number(seq)}`;
    setText(place, `${number(end)} / ${number(seq)}`);
    now.disabled = at === null;
  });
  const element = h(
    ".scrubber",
    iconButton("back", "One event back", () => step(-1)),
    slider,
    iconButton("forward", "One event forward", () => step(1)),
    place,
    now,
  );
  return { element, step };
}
