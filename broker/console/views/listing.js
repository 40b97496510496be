// A page that is one searchable list.

import { get } from "../api.js";
import { card, heading, search } from "../dom.js";
import { Pager } from "../table.js";

/**
 * @template Item
 * @param {string} route
 * @param {string} title
 * @param {string} subtitle
 * @param {import("../table.js").Table<Item>} table
 * @param {Node[]} controls
 * @returns {View}
 */
export function listing(route, title, subtitle, table, ...controls) {
  const [filter, pager] = [search("Filter"), new Pager()];
  return {
    parts: [heading(title, subtitle, ...controls), card(`All ${title.toLowerCase()}`, [table.element, pager.element], filter)],
    async load() {
      const answer = await get([route], pager.query({ search: filter.value }));
      table.show(answer);
      pager.show(answer);
    },
  };
}
