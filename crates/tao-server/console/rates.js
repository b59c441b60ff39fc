// Turns counters into rates, by each server's own clock.

/** @import {Cluster, Server, Stats} from "./api.js" */

/** @typedef {{hits: number, reads: number, bytes: number}} Load */

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export class Rates {
  /** By address, the last two reports. @type {Map<string, Stats[]>} */
  #reports = new Map();

  /** @param {Cluster} cluster */
  take(cluster) {
    const known = this.#reports;
    this.#reports = new Map();
    for (const { address, stats } of cluster.servers) {
      if (!stats) continue;
      // A report may come twice, and one from before a restart is no base for a rate.
      const earlier = (known.get(address) ?? []).filter((it) => it.uptime_ms < stats.uptime_ms);
      this.#reports.set(address, [...earlier.slice(-1), stats]);
    }
  }

  /** @param {Server} server @param {(stats: Stats) => number} counter */
  of(server, counter) {
    const [before, now] = this.#reports.get(server.address) ?? [];
    if (!before || !now) return 0;
    return Math.max(0, (1000 * (counter(now) - counter(before))) / (now.uptime_ms - before.uptime_ms));
  }

  /** @param {Server[]} servers @param {string} [atype] Only this arena. @returns {Load} */
  load(servers, atype) {
    /** @param {Stats | null} stats @param {"hits" | "misses" | "bytes"} figure */
    const total = (stats, figure) =>
      sum(
        (stats?.arenas ?? [])
          .filter((arena) => (atype ?? arena.atype) === arena.atype)
          .map((arena) => arena[figure]),
      );
    /** @param {"hits" | "misses"} figure */
    const rate = (figure) => sum(servers.map((server) => this.of(server, (stats) => total(stats, figure))));
    const hits = rate("hits");
    return {
      hits,
      reads: hits + rate("misses"),
      bytes: sum(servers.map((server) => total(server.stats, "bytes"))),
    };
  }
}
