// The admin port's JSON. Ids and times are strings throughout, since a number would round them.

/**
 * @typedef {{atype: string, hits: number, misses: number, bytes: number}} Arena
 * @typedef {{address: string, up: boolean}} Peer
 * @typedef {{name: string, role: string, lag_ms: number, queries: number, pending_repairs: number, write_fault: string}} Database
 * @typedef {{id: string, atype: string, reads_per_second: number}} HotKey
 * @typedef {object} Stats
 * @property {Arena[]} arenas
 * @property {number} memory_bytes
 * @property {number} uptime_ms
 * @property {{leaders: Peer[], stream_lag_ms: number} | null} follower
 * @property {Database[]} databases
 * @property {HotKey[]} hot_keys
 * @typedef {{address: string, role: string, region: string, tier: string, stats: Stats | null, error: string}} Server
 * @typedef {{cluster_id: string, servers: Server[]}} Cluster
 *
 * @typedef {{kind: string, subject: string, done: number, total: number, problems: string[]}} Job
 * @typedef {{jobs: Job[], purges: number}} Jobs
 *
 * @typedef {[string, string][]} Fields
 * @typedef {{id2: string, time: string, fields: Fields, otype: string, label: string}} Entry
 * @typedef {{entries: Entry[], has_more: boolean}} Page
 * @typedef {{atype: string, count: string, page: Page}} List
 * @typedef {{otype: string, label: string, version: string, fields: Fields}} Found
 * @typedef {{id: string, object: Found | null, lists: List[]}} Opened
 */

const KEY = "tao-key";

/** The key is missing, wrong or of the wrong role. */
export class Refusal extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** @param {string | null} key */
export function setKey(key) {
  if (key === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, key);
}

/** @param {string} path @returns {Promise<unknown>} */
async function get(path) {
  const key = sessionStorage.getItem(KEY);
  if (key !== null && !/^[!-~]+$/.test(key)) throw new Refusal("a key is ASCII, with no spaces");
  const headers = new Headers(key === null ? {} : { authorization: `Bearer ${key}` });
  const response = await fetch(`api/${path}`, { headers, signal: AbortSignal.timeout(15_000) });
  if (response.ok) return response.json();
  const { message } = await response.json().catch(() => ({ message: response.statusText }));
  throw [401, 403].includes(response.status) ? new Refusal(message) : new Error(message);
}

export const getCluster = () => /** @type {Promise<Cluster>} */ (get("cluster"));

export const getJobs = () => /** @type {Promise<Jobs>} */ (get("jobs"));

/** @param {string} id */
export const getObject = (id) => /** @type {Promise<Opened>} */ (get(`objects/${encodeURIComponent(id)}`));

/** @param {string} id @param {string} atype @param {Entry} after */
export function getPage(id, atype, { time, id2 }) {
  return /** @type {Promise<Page>} */ (
    get(`objects/${id}/${encodeURIComponent(atype)}?${new URLSearchParams({ time, id2 })}`)
  );
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
