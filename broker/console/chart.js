// Line charts of what the console has seen since the page was opened.

import { card, html, svg, update } from "./dom.js";
import { brief } from "./format.js";

const SPANS = [30_000, 60_000, 120_000, 300_000, 900_000];
const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [170, 16, 28, 52, 18];

/** Turns growing totals into rates per second. */
export class Rates {
  /** @type {Map<string, {time: number, total: number, rate?: number}>} */
  #last = new Map();

  /**
   * Undefined at first sight.
   * @param {string} key
   * @param {number} total
   */
  of(key, total) {
    const [time, last] = [Date.now(), this.#last.get(key)];
    if (last && time - last.time < 900) return last.rate;
    // A total falls when a destination is deleted or moved.
    const rate = last && (Math.max(0, total - last.total) * 1000) / (time - last.time);
    this.#last.set(key, { time, total, rate });
    return rate;
  }
}

/**
 * The least round number whose half is round too, and that is at least `value`.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

export class Chart {
  /** @type {{time: number, values: number[]}[]} */
  #samples = [];
  #legend = html("div", { class: "row" });

  /**
   * @param {string} title
   * @param {string[]} series
   */
  constructor(title, series) {
    this.series = series;
    this.plot = svg("svg", { class: "chart", height: HEIGHT, role: "img", "aria-label": title });
    this.element = card(title, this.plot, this.#legend);
  }

  /** @param {(number | undefined)[]} sample A value for each series. */
  add(...sample) {
    const [time, values] = [Date.now(), sample.filter((value) => value !== undefined)];
    this.#samples = this.#samples.filter((old) => time - old.time <= Math.max(...SPANS));
    if (values.length === this.series.length) this.#samples.push({ time, values });
    const legend = values.map((value, index) =>
      html("span", { class: `legend series${index}` }, `${this.series[index]} ${brief(value)}`),
    );
    update(this.#legend, ...legend);
    this.#draw(time);
  }

  /** @param {number} now */
  #draw(now) {
    const samples = this.#samples;
    const right = this.plot.clientWidth - RIGHT;
    const span = SPANS.find((span) => span >= now - (samples[0]?.time ?? now)) ?? Math.max(...SPANS);
    const top = ceiling(Math.max(0, ...samples.flatMap(({ values }) => values)));
    const x = (/** @type {number} */ time) => right - ((now - time) / span) * (right - LEFT);
    const y = (/** @type {number} */ value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);
    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
    ]);
    const lines = this.series.map((_, index) => {
      const points = samples.map(({ time, values }) => `${x(time)},${y(values[index])}`).join(" ");
      const floor = `${right},${y(0)} ${x(samples[0]?.time ?? now)},${y(0)}`;
      return svg(
        "g",
        { class: `series${index}` },
        svg("polygon", { class: "area", points: `${points} ${floor}` }),
        svg("polyline", { class: "line", points }),
      );
    });
    this.plot.replaceChildren(
      ...grid,
      ...lines,
      svg("text", { x: LEFT, y: HEIGHT - 9 }, span < 120_000 ? `${span / 1000} s ago` : `${span / 60_000} min ago`),
      svg("text", { x: right, y: HEIGHT - 9, "text-anchor": "end" }, "now"),
    );
  }
}
