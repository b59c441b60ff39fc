// The cluster as a picture: a band for each region, with its tiers, leaders and databases.

import { bytes, clip, compact, lag, svg } from "./dom.js";
import { sum } from "./rates.js";

/** @import {Server} from "./api.js" */
/** @import {Rates} from "./rates.js" */
/** @typedef {"good" | "warn" | "bad"} Health */
/** @typedef {{name: string, lines: string[], health: Health, servers: Server[], isPrimary?: boolean}} Box */
/** @typedef {Box & {x: number, y: number}} Placed */

const [BOX_WIDTH, BOX_HEIGHT, GAP, PITCH, HEADING] = [290, 62, 10, 400, 34];
const WIDTH = 2 * PITCH + BOX_WIDTH + 90;
const SLOW_STREAM_MS = 5000;

/** @param {Server} server @param {Rates} rates @returns {Box} */
function serverBox(server, rates) {
  const { address, stats, role, tier } = server;
  const [name, servers] = [address, [server]];
  const kind = tier ? `${role} in ${tier}` : role;
  if (!stats) return { name, servers, health: "bad", lines: [`${kind} · down`, server.error] };
  const load = rates.load(servers);
  const hits = load.reads > 0 ? ` · ${((100 * load.hits) / load.reads).toFixed(1)}% hits` : "";
  const lagMs = stats.follower?.stream_lag_ms;
  const state = lagMs === undefined ? kind : `${kind} · lag ${lag(lagMs)}`;
  const health = (lagMs ?? 0) > SLOW_STREAM_MS ? "warn" : "good";
  return {
    name,
    servers,
    health,
    lines: [state, `${compact(Math.round(load.reads))} reads/s${hits} · ${bytes(load.bytes)}`],
  };
}

/** Each as the leader with the best view of it sees it.
 * @param {Server[]} leaders @param {Rates} rates @returns {Box[]} */
function databaseBoxes(leaders, rates) {
  const views = leaders.flatMap((leader) => (leader.stats?.databases ?? []).map((db) => ({ leader, db })));
  return [...Map.groupBy(views, ({ db }) => db.name)].map(([name, seen]) => {
    const usable = seen.filter(({ db }) => db.role !== "unusable");
    const best = usable[0]?.db;
    const queries = sum(
      leaders.map((leader) =>
        rates.of(leader, (stats) => stats.databases.find((db) => db.name === name)?.queries ?? 0),
      ),
    );
    const repairs = Math.max(...seen.map(({ db }) => db.pending_repairs));
    const isPrimary = best?.role === "primary";
    const state = !best ? "down" : isPrimary ? "primary" : `${best.role} · lag ${lag(best.lag_ms)}`;
    const isAiling = best?.role === "lagging" || repairs > 0 || usable.length < seen.length;
    const fault = usable.find(({ db }) => db.write_fault)?.db.write_fault;
    const load = `${compact(Math.round(queries))} queries/s${repairs ? ` · ${repairs} repairs pending` : ""}`;
    return {
      name: `database ${name}`.trim(),
      lines: fault ? [`${state} · takes no writes`, fault] : [state, load],
      health: !best || fault ? "bad" : isAiling ? "warn" : "good",
      servers: usable.map(({ leader }) => leader),
      isPrimary,
    };
  });
}

/** @param {Placed} box */
function drawBox({ x, y, name, lines, health }) {
  return svg(
    "g",
    { transform: `translate(${x} ${y})`, "data-health": health },
    svg("title", {}, [name, ...lines].join("\n")),
    svg("rect", { class: `box ${health}`, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 8 }),
    svg("circle", { class: `dot ${health}`, cx: 15, cy: 15, r: 4 }),
    svg("text", { class: "name", x: 26, y: 19 }, clip(name, 34)),
    ...lines.map((line, index) => svg("text", { class: "faint", x: 11, y: 37 + 16 * index }, clip(line, 43))),
  );
}

/** @param {Placed} from @param {Placed} to @param {boolean} isUp */
function drawWire(from, to, isUp) {
  const [left, top, bottom] = [from.x + BOX_WIDTH, from.y + BOX_HEIGHT / 2, to.y + BOX_HEIGHT / 2];
  const middle = (left + to.x) / 2;
  return svg("path", {
    class: isUp ? "wire faint" : "wire bad dashed",
    d: `M${left} ${top}C${middle} ${top} ${middle} ${bottom} ${to.x} ${bottom}`,
  });
}

/** From each primary to its replicas. @param {Placed[]} databases */
function drawReplication(databases) {
  return databases
    .filter((db) => db.isPrimary)
    .flatMap((primary, index) =>
      databases
        .filter((db) => db.name === primary.name && !db.isPrimary)
        .map((replica) => {
          const [x, top, bottom] = [
            primary.x + BOX_WIDTH,
            primary.y + BOX_HEIGHT / 2,
            replica.y + BOX_HEIGHT / 2,
          ];
          const reach = x + 45 + 15 * (index % 3);
          return svg("path", {
            class: `wire dashed ${replica.health}`,
            d: `M${x} ${top}C${reach} ${top} ${reach} ${bottom} ${x} ${bottom}l7 -4m-7 4l7 4`,
          });
        }),
    );
}

/** @param {Server[]} servers @param {Rates} rates @returns {{picture: Element, states: Health[]}} */
export function drawTopology(servers, rates) {
  /** @type {Element[]} */
  const ground = [];
  /** @type {Placed[]} */
  const boxes = [];
  let top = 0;
  for (const [region, members] of Map.groupBy(servers, (server) => server.region)) {
    const leading = members.filter((server) => server.role === "leader");
    const following = members.filter((server) => server.role !== "leader");
    const columns = [
      following.map((it) => serverBox(it, rates)),
      leading.map((it) => serverBox(it, rates)),
      databaseBoxes(leading, rates),
    ];
    const rows = Math.max(...columns.map((column) => column.length));
    const [followers = [], leaders = [], databases = []] = columns.map((column, index) =>
      column.map((box, row) => ({
        ...box,
        x: 14 + index * PITCH,
        y: top + HEADING + (row + (rows - column.length) / 2) * (BOX_HEIGHT + GAP),
      })),
    );
    const height = HEADING + rows * (BOX_HEIGHT + GAP) + 4;
    ground.push(
      svg("rect", { class: "area", y: top, width: WIDTH, height, rx: 10 }),
      svg("text", { class: "name", x: 14, y: top + 22 }, region ? `region ${region}` : "no cluster file"),
    );
    for (const leader of leaders) {
      /** @param {Placed} follower */
      const isLinked = (follower) =>
        follower.servers[0]?.stats?.follower?.leaders.some((it) => it.address === leader.name && it.up) ??
        false;
      ground.push(...followers.map((follower) => drawWire(follower, leader, isLinked(follower))));
      ground.push(
        ...databases.map((db) =>
          drawWire(
            leader,
            db,
            db.servers.some((it) => it.address === leader.name),
          ),
        ),
      );
    }
    boxes.push(...followers, ...leaders, ...databases);
    top += height + GAP;
  }
  const replication = drawReplication(boxes.filter((box) => box.isPrimary !== undefined));
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${Math.max(top - GAP, 0)}`, "aria-label": "The cluster" },
    ...ground,
    ...replication,
    ...boxes.map(drawBox),
  );
  return { picture, states: boxes.map((box) => box.health) };
}
