// The members of a cluster, if this server is in one.
import { Refused, get, reason } from "./server.js";
import { counted, fillTable, number, part, say } from "./view.js";

/** @typedef {{id: number, address: string, voter: boolean, connected: boolean, lag: number | null}} Member */

let isSingleNode = false;

export async function showCluster() {
  if (isSingleNode) return;
  try {
    /** @type {{id: number, leader: number | null, members: Member[]}} */
    const { id: self, leader, members } = await get("cluster");
    const cells = (/** @type {Member} */ { id, address, voter, connected, lag }) => [
      `${address} · ${id}${id === self ? " · this node" : ""}`,
      id === leader ? "leader" : voter ? "follower" : "learner",
      connected ? "up" : "down",
      lag === null ? "–" : number(lag),
    ];
    fillTable("members", members.map(cells));
    members.forEach(({ connected }, position) => part("members").children[position]?.classList.toggle("bad", !connected));
    say("cluster-state", leader === null ? "No leader: stored data is unavailable" : counted(members.length, "node"));
    part("cluster-state").className = leader === null ? "bad" : "quiet";
    part("cluster").hidden = false;
  } catch (error) {
    isSingleNode = error instanceof Refused && error.status === 404;
    say("cluster-state", reason(error));
  }
}
