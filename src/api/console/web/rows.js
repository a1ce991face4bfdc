// A list of any length. Only the rows in view are in the document.
import { fill, h, onResize } from "./dom.js";

const SPARE_ROWS = 8;

export class Rows {
  #items = [];
  #range = "";
  #canvas = h("div.canvas");
  #placeholder = h("div");
  #height;
  #draw;

  // `draw` gives an item's element, which is made `height` pixels high.
  constructor(label, height, signal, draw) {
    this.#height = height;
    this.#draw = draw;
    const attributes = { role: "group", "aria-label": label, tabindex: 0 };
    this.element = h("div.rows", attributes, this.#canvas, this.#placeholder);
    this.element.addEventListener("scroll", () => this.#render(), { passive: true });
    onResize(this.element, signal, () => this.#render());
  }

  // `placeholder` is shown if there are no items.
  show(items, placeholder) {
    this.#items = items;
    this.#canvas.style.height = `${items.length * this.#height}px`;
    fill(this.#placeholder, items.length === 0 && placeholder);
    this.#range = "";
    this.#render();
  }

  reveal(position) {
    const top = position * this.#height;
    const least = top + this.#height - this.element.clientHeight;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, least), top);
    this.#render();
  }

  #render() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / this.#height) - SPARE_ROWS);
    const end = Math.ceil((scrollTop + clientHeight) / this.#height) + SPARE_ROWS;
    if (this.#range === `${first}-${end}`) return;
    this.#range = `${first}-${end}`;

    // A row that has not changed stays, or it would lose the focus, and a click half made.
    const old = new Map([...this.#canvas.children].map((row) => [row.style.top, row]));
    const rows = this.#items.slice(first, end).map((item, offset) => {
      const row = this.#draw(item);
      row.style.top = `${(first + offset) * this.#height}px`;
      row.style.height = `${this.#height}px`;
      const before = old.get(row.style.top);
      if (!before || before.getAttribute("href") !== row.getAttribute("href")) return row;
      if (before.isEqualNode(row)) return before;
      return row.hasAttribute("href") ? fill(before, [...row.childNodes]) : row;
    });
    const kept = new Set(rows);
    for (const row of old.values()) if (!kept.has(row)) row.remove();
    rows.forEach((row, index) => {
      const there = this.#canvas.children[index];
      if (there !== row) this.#canvas.insertBefore(row, there ?? null);
    });
  }
}
