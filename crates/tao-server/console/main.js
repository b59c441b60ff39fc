// Asks for the cluster's state every second, and for a key whenever the server does.

import { getCluster, getJobs, hasKey, messageOf, Refusal, setKey } from "./api.js";
import { chart } from "./charts.js";
import { byId, compact, html, input, link, show, table } from "./dom.js";
import { explore, open } from "./explorer.js";
import { Rates, sum } from "./rates.js";
import { drawTopology } from "./topology.js";

/** @import {Cluster, Server} from "./api.js" */

const INTERVAL_MS = 1000;
const MAX_HOT_KEYS = 12;
const MAX_JOBS = 12;

const rates = new Rates();

/** @param {string} text @param {string} health */
function setHealth(text, health) {
  Object.assign(byId("health"), { textContent: text, className: `pill ${health}` });
}

/** @param {Server[]} servers */
function hotKeys(servers) {
  const groups = Map.groupBy(
    servers.flatMap((server) => server.stats?.hot_keys ?? []),
    (key) => `${key.id} ${key.atype}`,
  );
  const keys = [...groups.values()].flatMap((same) =>
    same[0] ? [{ ...same[0], rate: sum(same.map((key) => key.reads_per_second)) }] : [],
  );
  const rows = keys
    .sort((a, b) => b.rate - a.rate)
    .slice(0, MAX_HOT_KEYS)
    .map(({ id, atype, rate }) => [link(id, () => open(id)), atype || "object", compact(rate)]);
  return rows.length
    ? table(["Id", "Item", "Reads/s"], rows)
    : html("p", { class: "faint" }, "No item has stood out in the last seconds.");
}

async function jobs() {
  try {
    const { jobs, purges } = await getJobs();
    if (!jobs.length) return html("p", { class: "faint" }, "No job is running.");
    const rows = jobs
      .slice(0, MAX_JOBS)
      .map(({ kind, subject, done, total, problems }) => [
        kind,
        subject,
        `${done} of ${total} ${kind === "purge" ? "associations" : "shards"}`,
        problems.slice(0, 3).join("; "),
      ]);
    const note = html("p", { class: "faint" }, `Unfinished purges: ${purges}`);
    return html("div", {}, table(["Job", "Of", "Done", "Problems"], rows), note);
  } catch (error) {
    return html("p", { class: "faint" }, `The jobs cannot be listed here: ${messageOf(error)}`);
  }
}

// Listing the jobs asks the databases, which may be slow, so it must not hold up the other panels.
async function pollJobs() {
  if (!byId("panels").hidden) show("jobs", await jobs());
  setTimeout(pollJobs, INTERVAL_MS);
}

/** @param {Cluster} cluster */
function render(cluster) {
  rates.take(cluster);
  const { picture, states } = drawTopology(cluster.servers, rates);
  const [down = 0, ailing = 0] = ["bad", "warn"].map(
    (health) => states.filter((state) => state === health).length,
  );
  if (down) setHealth(`${down} down`, "bad");
  else setHealth(ailing ? `${ailing} behind` : "healthy", ailing ? "warn" : "good");
  byId("cluster").textContent = `cluster ${cluster.cluster_id}`;
  show("topology", picture);

  const followers = cluster.servers.filter((server) => server.role !== "leader");
  const caches = followers.length ? followers : cluster.servers;
  const atypes = new Set(caches.flatMap((server) => server.stats?.arenas.map((arena) => arena.atype) ?? []));
  chart(new Map([...atypes].map((atype) => [atype, rates.load(caches, atype)])));
  show("hot-keys", hotKeys(caches));
}

async function poll() {
  const panels = byId("panels");
  try {
    render(await getCluster());
    if (panels.hidden) explore();
    Object.assign(panels, { hidden: false, className: "" });
    byId("forget").hidden = !hasKey();
  } catch (error) {
    if (error instanceof Refusal) return askForKey(error.message);
    setHealth(`no news: ${messageOf(error)}`, "bad");
    panels.className = "stale";
  }
  setTimeout(poll, INTERVAL_MS);
}

/** @param {string} cause */
function askForKey(cause) {
  byId("refusal").textContent = cause.includes("authorization:") ? "" : cause;
  setKey(null);
  setHealth("locked", "faint");
  byId("panels").hidden = byId("forget").hidden = true;
  byId("login").hidden = false;
  input("key").focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(input("key").value.trim());
  input("key").value = "";
  byId("login").hidden = true;
  poll();
});
byId("forget").addEventListener("click", () => {
  setKey(null);
  location.reload();
});
byId("open").addEventListener("submit", (event) => {
  event.preventDefault();
  open(input("id").value.trim());
});
addEventListener("hashchange", explore);
poll();
pollJobs();
