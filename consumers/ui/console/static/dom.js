// Building elements. Strings only ever become text nodes, so no event can add markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.button", {href, onclick}, "Open")`. Attributes are optional. Skips falsy children. */
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag || "div"), classes, rest);
}

export function svg(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS(SVG, tag), classes, rest);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Leaves an unchanged text alone, and so any selection in it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(element, classes, children) {
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

function present(children) {
  return children.flat(Infinity).filter(Boolean);
}

/**
 * A container whose children are kept by key. One is built again only if its version changes, so
 * the others keep their focus, their selection and what is unfolded in them.
 */
export class KeyedList {
  #shown = new Map();

  constructor(element) {
    this.element = element;
  }

  get(key) {
    return this.#shown.get(key)?.node;
  }

  /** Each item is `{key, version, build}`. */
  update(items) {
    const before = this.#shown;
    const focused = [...before].find(([, { node }]) => node.contains(document.activeElement));
    this.#shown = new Map();
    for (const { key, version, build } of items) {
      const old = before.get(key);
      this.#shown.set(key, old && old.version === version ? old : { version, node: build() });
    }
    for (const [key, old] of before) if (this.#shown.get(key) !== old) old.node.remove();
    let next = this.element.firstChild;
    for (const { node } of this.#shown.values()) {
      if (node === next) next = next.nextSibling;
      else this.element.insertBefore(node, next);
    }
    if (focused && !focused[1].node.isConnected)
      this.get(focused[0])?.focus({ preventScroll: true });
  }
}
