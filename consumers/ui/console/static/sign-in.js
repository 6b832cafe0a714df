// The page that asks for the API key.

import { apiKey } from "./api.js";
import { h } from "./dom.js";

export function brand() {
  return h("span.brand", h("img", { src: "console/logo.svg", alt: "" }), "turnlog");
}

export function signInPage(problem, onKey) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "A key is printable ASCII, with no space.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    apiKey.set(input.value.trim());
    onKey();
  };
  return h(
    "main.sign-in",
    h(
      "form.form",
      { onsubmit },
      brand(),
      h("h1", "Open the console"),
      h(
        "p.muted",
        ["Use the link that ", h("code", "turnlog up"), " prints, or enter the gateway's "],
        [h("code", "TURNLOG_API_KEY"), ". It is kept until you close this tab."],
      ),
      h("label", "API key", input),
      h("p.problem", { role: "alert" }, problem),
      h("button.primary", "Open"),
    ),
  );
}
