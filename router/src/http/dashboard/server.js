// Requests to the server. Paths are relative, so a proxy may serve the page under any prefix.
import { field, onSubmit, part, say } from "./view.js";

/**
 * @typedef {{ready: number, leased: number, delayed: number, bytes: number, oldest_age_seconds: number,
 *   added: number, removed: number}} Counts
 * @typedef {Counts & {name: string}} Queue
 * @typedef {{name: string, items: number, bytes: number}} Filter
 * @typedef {{name: string, subscribers: number, calls: number}} Topic
 * @typedef {{version: string, time_ms: number, refusing: string | null, server: Record<string, number> | null,
 *   queue_count: number, totals: Counts, queues: Queue[], filters: Filter[], topics: Topic[]}} Stats
 */

const TOKEN = "hopperq-token";

export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Refused ? error.message : "the server does not answer";
}

/** A browser would resolve `.` and `..`, even escaped, and so ask for something else.
 * @param {string} name */
export function segment(name) {
  if (name === "." || name === "..") throw new Refused(400, `a URL cannot hold the name "${name}"; use cmd`);
  return encodeURIComponent(name);
}

/** @param {string} method @param {string} path @param {string} [body] */
export async function request(method, path, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(path, {
    method,
    body,
    headers: token === null ? {} : { Authorization: `Bearer ${token}` },
    // Otherwise a 401 would open the browser's own password box.
    credentials: "omit",
    signal: AbortSignal.timeout(method === "GET" ? 10_000 : 120_000),
  });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  throw new Refused(response.status, message);
}

/** @param {string} path */
export async function get(path) {
  return (await request("GET", path)).json();
}

/** Opens the token form if a token would cure `error`, and says whether it did.
 * @param {unknown} error */
export function askForToken(error) {
  if (!(error instanceof Refused && [401, 403].includes(error.status))) return false;
  const isPlain = error.status === 401 && !hasToken();
  say("sign-in-reason", isPlain ? "It is kept in this tab only, until you close it." : error.message);
  if (part("sign-in").hidden) {
    part("sign-in").hidden = false;
    field("token").focus();
  }
  return true;
}

/** Reloading drops all that the last token could see. */
export function setUpTokenForm() {
  onSubmit("sign-in", () => {
    // A header holds bytes.
    sessionStorage.setItem(TOKEN, String.fromCharCode(...new TextEncoder().encode(field("token").value.trim())));
    location.reload();
  });
  part("sign-out").hidden = !hasToken();
  part("sign-out").addEventListener("click", () => {
    sessionStorage.removeItem(TOKEN);
    location.reload();
  });
}
