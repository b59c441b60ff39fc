// Opens the id in the address bar, so that the back button and bookmarks work.

import { getObject, getPage, messageOf } from "./api.js";
import { byId, clip, html, input, link, series, table } from "./dom.js";
import { drawGraph } from "./drawing.js";

/** @import {List, Opened} from "./api.js" */

const MAX_TRAIL = 6;
const MAX_VALUE = 2000;

/** @type {{id: string, label: string}[]} */
let trail = [];

const wanted = () => location.hash.slice(1);

/** @param {string} id */
export function open(id) {
  if (id === wanted()) explore();
  else location.hash = id;
}

export async function explore() {
  const id = wanted();
  if (!id) return;
  try {
    const opened = await getObject(id);
    // A later click may have overtaken this one.
    if (id !== wanted()) return;
    const seenAt = trail.findIndex((step) => step.id === opened.id);
    trail = [
      ...(seenAt < 0 ? trail : trail.slice(0, seenAt)),
      { id: opened.id, label: clip(opened.object?.label || opened.id, 20) },
    ].slice(-MAX_TRAIL);
    render(opened);
  } catch (error) {
    if (id !== wanted()) return;
    byId("problem").textContent = messageOf(error);
    for (const part of ["drawing", "details"]) byId(part).replaceChildren();
  }
}

/** @param {Opened} opened */
function render(opened) {
  const { id, object, lists } = opened;
  input("id").value = id;
  byId("problem").textContent = "";
  byId("trail").replaceChildren(...trail.flatMap((step) => ["›", link(step.label, () => open(step.id))]));
  byId("drawing").replaceChildren(drawGraph(opened, open));
  byId("details").replaceChildren(
    html("h3", {}, object ? `${object.otype} ${id}` : `No object has the id ${id}`),
    html("p", { class: "faint" }, object ? `version ${object.version}` : ""),
    object?.fields.length
      ? table(
          [],
          object.fields.map(([name, value]) => [name, clip(value, MAX_VALUE)]),
        )
      : "",
    ...lists.map((list, index) => renderList(opened, list, index)),
  );
}

/** @param {Opened} opened @param {List} list @param {number} index */
function renderList(opened, list, index) {
  const { entries, has_more: hasMore } = list.page;
  const rows = entries.map(({ id2, time, label, fields }) => {
    const notes = [`time ${time}`, ...fields.map(([name, value]) => `${name}: ${clip(value, MAX_VALUE)}`)];
    return [
      html(
        "div",
        {},
        link(`${id2} ${clip(label, 24)}`.trim(), () => open(id2)),
        html("div", { class: "faint" }, notes.join("\n")),
      ),
    ];
  });
  const last = entries.at(-1);
  const more = async () => {
    if (!last) return;
    try {
      const page = await getPage(opened.id, list.atype, last);
      list.page = { entries: [...entries, ...page.entries], has_more: page.has_more };
      if (section.isConnected) render(opened);
    } catch (error) {
      byId("problem").textContent = messageOf(error);
    }
  };
  const section = html(
    "section",
    {},
    html("h3", { class: series(index) }, `${list.atype} (${list.count})`),
    table([], rows),
    hasMore ? link("more", more) : "",
  );
  return section;
}
