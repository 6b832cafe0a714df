// What an event says. Addresses in it are shown and never followed.

import { h } from "./dom.js";
import { bytes } from "./format.js";
import { icon } from "./icons.js";
import { json, longText } from "./values.js";

// Not SVG, which is a document.
const PICTURE = /^image\/(png|jpeg|gif|webp)$/;

/** Joins neighbouring parts of text, or of thinking, which are pieces of one. */
export function joined(parts) {
  const whole = [];
  for (const part of parts) {
    const before = whole.at(-1);
    const kind = ["text", "thinking"].find((each) => isOnly(part, each) && isOnly(before, each));
    if (kind) whole[whole.length - 1] = { [kind]: before[kind] + part[kind] };
    else whole.push(part);
  }
  return whole;
}

function isOnly(part, kind) {
  const isMember = (name) => name !== "signature" && name !== "extra";
  return (
    Object.keys(part ?? {})
      .filter(isMember)
      .join() === kind
  );
}

/** All of a part but a tool's call or result. */
export function partView(part) {
  const { executable_code: code, code_execution_result: ran, file_data: file, resource } = part;
  const views = [
    part.thinking &&
      h("details.thinking", h("summary", "Thinking"), longText("p.text", part.thinking)),
    part.text && longText("p.text", part.text),
    code && box(`Code ${code.language?.toLowerCase() ?? ""}`, longText("pre", code.code ?? "")),
    ran && box(`Output ${ran.outcome ?? ""}`, longText("pre", ran.output ?? "")),
    part.inline_data && media(part.inline_data),
    file && attachment(file.file_uri, file.mime_type),
    resource && attachment(resource.uri, resource.mime_type),
    part.server_tool_call != null && box("Server tool call", json(part.server_tool_call)),
    part.server_tool_response != null && box("Server tool result", json(part.server_tool_response)),
    isOnly(part, "") && part.extra && box("Other content", json(part.extra)),
  ];
  return views.filter(Boolean);
}

export function box(title, body) {
  return h(".box", h(".box-title", title), body);
}

function media({ mime_type: type, data = "" }) {
  if (PICTURE.test(type))
    return h("img.picture", { src: `data:${type};base64,${data}`, alt: type });
  return attachment(type ?? "data", bytes(Math.floor((data.replace(/=+$/, "").length * 3) / 4)));
}

function attachment(name, detail) {
  return h(".chips", h("span.chip", icon("file"), h("span", name), h("span.muted", detail)));
}
