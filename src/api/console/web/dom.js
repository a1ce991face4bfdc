// Builds elements. A string always becomes a text node, so nothing here can make markup.

// Characters that are not drawn, or that reorder their neighbours.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

function visible(text) {
  return text.replace(UNSEEN, (letter) => {
    const code = letter.codePointAt(0);
    return code < 0x20
      ? String.fromCharCode(0x2400 + code)
      : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(String(child))));
}

// Null, false and empty children are left out.
export function fill(element, ...children) {
  element.replaceChildren(...nodesOf(children));
  return element;
}

function build(element, classes, children) {
  if (classes.length > 0) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, name === "title" ? visible(value) : value);
    }
  }
  return fill(element, children);
}

// h("a.link.small", {href}, "text"). The attributes are optional.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

// Leaves the element alone if `source` is as last time, so that a refresh keeps the user's
// selection, focus and place.
const drawnFrom = new WeakMap();
export function redraw(element, source, draw) {
  const print = JSON.stringify(source);
  if (drawnFrom.get(element) !== print) {
    drawnFrom.set(element, print);
    fill(element, draw());
  }
}

export function onResize(element, signal, handle) {
  const observer = new ResizeObserver(handle);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
