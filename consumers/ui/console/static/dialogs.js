// A modal dialog, which may ask for a few texts and act on them.

import { h } from "./dom.js";

/**
 * `fields` maps each label to its first value. `submit` gets the values in that order, and may
 * give an address to go to. If it throws, the dialog stays open and shows why.
 */
export function showDialog({ title, body, fields = {}, action, submit }) {
  const inputs = Object.values(fields).map((value) =>
    h("input", { value, required: true, spellcheck: "false", autocomplete: "off" }),
  );
  const problem = h("p.problem", { role: "alert" });
  const confirm = action && h("button.primary", action);
  const close = () => {
    dialog.close();
    dialog.remove();
  };
  const cancel = h("button", { type: "button", onclick: close }, action ? "Cancel" : "Close");
  const onsubmit = async (event) => {
    event.preventDefault();
    // What has been sent cannot be called off.
    confirm.disabled = cancel.disabled = true;
    try {
      const address = await submit(...inputs.map((input) => input.value));
      if (address && dialog.open) location.hash = address;
      close();
    } catch (error) {
      problem.textContent = error.message;
      confirm.disabled = cancel.disabled = false;
    }
  };
  const dialog = h(
    "dialog",
    { "aria-label": title, oncancel: close, onclose: close },
    h(
      "form.form",
      { onsubmit },
      h("h2", title),
      body,
      Object.keys(fields).map((label, i) => h("label", label, inputs[i])),
      problem,
      h(".buttons", cancel, confirm),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  inputs[0]?.select();
}
