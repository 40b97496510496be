// Tables that are refreshed in place, so that the keyboard's focus stays where it is.

import { button, html, refresh, update } from "./dom.js";
import { count } from "./format.js";

/**
 * @template Item
 * @typedef {[title: string, cell: (item: Item) => import("./dom.js").Child | import("./dom.js").Child[], style?: string]} Column
 */

/** @template Item */
export class Table {
  /** @type {Map<string, HTMLElement>} */
  #rows = new Map();
  #body = html("tbody");
  #unreachable = html("p", { class: "empty warning", hidden: true });

  /**
   * @param {string} whenEmpty
   * @param {(item: Item, index: number) => string} keyOf
   * @param {Column<Item>[]} columns A column of buttons has an empty title.
   */
  constructor(whenEmpty, keyOf, columns) {
    this.keyOf = keyOf;
    this.columns = columns;
    const titles = columns.map(([title, , style]) =>
      html("th", { scope: "col", class: style }, title || html("span", { class: "unseen" }, "Actions")),
    );
    this.table = html("table", { hidden: true }, html("thead", {}, html("tr", {}, ...titles)), this.#body);
    this.empty = html("p", { class: "empty", hidden: true }, whenEmpty);
    this.element = html("div", { class: "scroll" }, this.table, this.empty, this.#unreachable);
  }

  /** @param {{items: Item[], unreachable?: string[]}} listing */
  show({ items, unreachable = [] }) {
    const wanted = new Map(items.map((item, index) => [this.keyOf(item, index), item]));
    for (const [key, row] of this.#rows) {
      if (!wanted.has(key) && this.#rows.delete(key)) row.remove();
    }
    const focused = document.activeElement;
    [...wanted].forEach(([key, item], position) => {
      const row = this.#rows.get(key) ?? html("tr", {}, ...this.columns.map(([, , style]) => html("td", { class: style })));
      this.#rows.set(key, row);
      this.columns.forEach(([, cell], index) => update(row.children[index], ...[cell(item)].flat()));
      const present = this.#body.children.item(position);
      if (present !== row) this.#body.insertBefore(row, present);
    });
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    this.table.hidden = items.length === 0;
    this.empty.hidden = items.length > 0;
    this.#unreachable.hidden = unreachable.length === 0;
    update(this.#unreachable, `Incomplete: ${unreachable.join("; ")}`);
  }
}

const PAGE_SIZE = 50;

/** Asks for one page at a time, so that a long list costs no more than a short one. */
export class Pager {
  #offset = 0;
  #filters = "";
  #range = html("span");
  #previous = button("Previous", () => this.#turn(-PAGE_SIZE));
  #next = button("Next", () => this.#turn(PAGE_SIZE));
  element = html("div", { class: "row pager", hidden: true }, this.#range, this.#previous, this.#next);

  /**
   * The filters with this page's range; new filters start at the first page.
   * @param {import("./api.js").Query} filters
   */
  query(filters) {
    if (this.#filters !== JSON.stringify(filters)) this.#offset = 0;
    this.#filters = JSON.stringify(filters);
    return { ...filters, offset: this.#offset, limit: PAGE_SIZE };
  }

  /** @param {Listing<unknown>} listing */
  show({ items, total }) {
    if (items.length === 0 && this.#offset > 0) this.#turn(-this.#offset);
    this.element.hidden = total <= PAGE_SIZE;
    update(this.#range, `${count(this.#offset + 1)}–${count(this.#offset + items.length)} of ${count(total)}`);
    this.#previous.disabled = this.#offset === 0;
    this.#next.disabled = this.#offset + PAGE_SIZE >= total;
  }

  /** @param {number} step */
  #turn(step) {
    this.#offset = Math.max(0, this.#offset + step);
    refresh();
  }
}
