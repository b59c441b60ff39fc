// Hit rate, traffic and memory of each arena, over all followers, since the page was opened.

import { bytes, compact, html, series, show, svg } from "./dom.js";

/** @import {Load} from "./rates.js" */
/** @typedef {{at: number, arenas: Map<string, Load>}} Sample */

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [420, 150, 62, 8, 20];
const [SHORTEST_MS, LONGEST_MS] = [30_000, 300_000];
const MAX_LINES = 8;

/** @type {Sample[]} */
let samples = [];

/** An arena keeps its colour while others come and go. @type {string[]} */
const seen = [];

/** @param {Map<string, Load>} arenas */
export function chart(arenas) {
  const at = performance.now();
  samples = [...samples.filter((sample) => at - sample.at < LONGEST_MS), { at, arenas }];
  const used = [...arenas].filter(([, load]) => load.bytes > 0 || load.reads > 0);
  const largest = new Set(
    used
      .sort(([, a], [, b]) => b.bytes - a.bytes)
      .slice(0, MAX_LINES)
      .map(([name]) => name),
  );
  const names = [...arenas.keys()].filter((name) => largest.has(name));
  seen.push(...names.filter((name) => !seen.includes(name)));
  show(
    "hit-rate",
    draw(
      names,
      (load) => (load.reads > 0 ? (100 * load.hits) / load.reads : undefined),
      (value) => `${Number(value.toFixed(1))}%`,
      () => 100,
    ),
  );
  show(
    "traffic",
    draw(names, (load) => Math.round(load.reads), compact, roundUp),
  );
  show(
    "memory",
    draw(
      names,
      (load) => load.bytes,
      bytes,
      (most) => 2 ** Math.ceil(Math.log2(Math.max(most, 1024))),
    ),
  );
}

/** @param {number} most */
function roundUp(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 10)));
  return power * ([1, 2, 4, 6].find((step) => step * power >= most) ?? 10);
}

/**
 * @param {string[]} names
 * @param {(load: Load) => number | undefined} figure A line breaks where there is none.
 * @param {(value: number) => string} format
 * @param {(most: number) => number} ceiling
 */
function draw(names, figure, format, ceiling) {
  const lines = names.map((name) =>
    samples.map(({ at, arenas }) => {
      const load = arenas.get(name);
      return { at, value: load && figure(load) };
    }),
  );
  const top = ceiling(Math.max(0, ...lines.flat().map(({ value }) => value ?? 0)));
  const end = samples.at(-1)?.at ?? 0;
  const spanMs = Math.max(SHORTEST_MS, end - (samples[0]?.at ?? 0));
  /** @param {number} value */
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / top);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("path", { class: "rule", d: `M${LEFT} ${y(value)}H${WIDTH}` }),
    svg("text", { class: "faint end", x: LEFT - 6, y: y(value) + 4 }, format(value)),
  ]);
  const paths = lines.map((points, index) => {
    const steps = points.map(({ at, value }, n) => {
      const pen = points[n - 1]?.value === undefined ? "M" : "L";
      return value === undefined
        ? ""
        : `${pen}${WIDTH - ((WIDTH - LEFT) * (end - at)) / spanMs} ${y(value)}h-1`;
    });
    return svg("path", { class: `line ${series(seen.indexOf(names[index] ?? ""))}`, d: steps.join("") });
  });
  const times = [
    svg("text", { class: "faint", x: LEFT, y: HEIGHT - 4 }, `${Math.round(spanMs / 1000)} s ago`),
    svg("text", { class: "faint end", x: WIDTH, y: HEIGHT - 4 }, "now"),
  ];
  const legend = names.map((name, index) => {
    const colour = series(seen.indexOf(name));
    const value = lines[index]?.at(-1)?.value;
    return html(
      "span",
      {},
      html("span", { class: colour }, "● "),
      `${name || "objects"} ${value === undefined ? "–" : format(value)}`,
    );
  });
  return html(
    "div",
    {},
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, ...grid, ...times, ...paths),
    html("div", { class: "legend" }, ...legend),
  );
}
