// An object in the middle, and its neighbours in a ring around it.

import { clip, series, svg } from "./dom.js";

/** @import {Entry, Opened} from "./api.js" */

const [WIDTH, HEIGHT, RADIUS_X, RADIUS_Y] = [720, 380, 190, 140];
const MAX_NEIGHBOURS = 14;

/** Those at the front of each list, each with the lists that lead to it. @param {Opened} opened */
function neighbours({ id, lists }) {
  const edges = lists.flatMap((list, colour) =>
    list.page.entries.map((entry, rank) => ({ entry, rank, colour, atype: list.atype })),
  );
  const others = edges.filter(({ entry }) => entry.id2 !== id);
  const first = [...new Set(others.toSorted((a, b) => a.rank - b.rank).map(({ entry }) => entry.id2))];
  const drawn = new Set(first.slice(0, MAX_NEIGHBOURS));
  const groups = Map.groupBy(
    others.filter(({ entry }) => drawn.has(entry.id2)),
    ({ entry }) => entry.id2,
  );
  return { groups: [...groups.values()], hidden: first.length - drawn.size };
}

/** @param {Pick<Entry, "id2" | "otype" | "label">} object @param {string} anchor @param {number} x @param {number} y */
function caption({ id2, otype, label }, anchor, x, y) {
  const lines = label ? [clip(label, 18), id2] : [id2, otype || "no object"];
  return lines.map((line, index) =>
    svg("text", { class: `halo ${anchor} ${index ? "faint" : ""}`, x, y: y + 14 * index }, line),
  );
}

/** @param {Opened} opened @param {(id: string) => void} open */
export function drawGraph(opened, open) {
  const { groups, hidden } = neighbours(opened);
  const parts = groups.flatMap((edges, index) => {
    if (!edges[0]) return [];
    const { entry, colour } = edges[0];
    const angle = (2 * Math.PI * (index + 0.5)) / Math.max(groups.length, 2);
    const [x, y] = [RADIUS_X * Math.sin(angle), -RADIUS_Y * Math.cos(angle)];
    const beside =
      Math.abs(x) < 50
        ? caption(entry, x < -1 ? "end" : x > 1 ? "" : "middle", -x / 4, y < 0 ? -30 : 26)
        : caption(entry, x < 0 ? "end" : "", Math.sign(x) * 16, -2);
    const node = svg(
      "g",
      { class: "node", transform: `translate(${x} ${y})`, tabindex: 0, role: "button", "data-id": entry.id2 },
      svg("title", {}, `${entry.otype} ${entry.id2}\n${entry.label}`.trim()),
      svg("circle", { class: `${entry.otype ? "dot" : "box"} ${series(colour)}`, r: 10 }),
      ...beside,
    );
    node.addEventListener("click", () => open(entry.id2));
    node.addEventListener("keydown", (event) => event.key === "Enter" && open(entry.id2));
    const tilt = (Math.atan(y / x) * 180) / Math.PI;
    return [
      svg("path", { class: `wire ${series(colour)}`, d: `M0 0L${x} ${y}` }),
      svg(
        "text",
        {
          class: `halo middle ${series(colour)}`,
          transform: `translate(${x * 0.62} ${y * 0.62}) rotate(${tilt})`,
          y: 4,
        },
        clip(edges.map((edge) => edge.atype).join(", "), 16),
      ),
      node,
    ];
  });
  const centre = [
    svg("circle", { class: "box", r: 38 }),
    svg(
      "text",
      { class: "halo middle name", y: 4 },
      clip(opened.object?.label || opened.object?.otype || "no object", 9),
    ),
  ];
  const note = svg(
    "text",
    { class: "faint", x: -WIDTH / 2, y: HEIGHT / 2 - 4 },
    hidden ? `${hidden} more in the lists` : "",
  );
  return svg(
    "svg",
    {
      viewBox: `${-WIDTH / 2} ${-HEIGHT / 2} ${WIDTH} ${HEIGHT}`,
      "aria-label": `The neighbours of ${opened.id}`,
    },
    ...parts,
    ...centre,
    note,
  );
}
