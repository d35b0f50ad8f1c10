// Looks at the server once a second, and shows what it says.
import { showCluster } from "./cluster.js";
import { showCommands } from "./commands.js";
import { setUpActions } from "./detail.js";
import { Trend } from "./history.js";
import { setUpQueues, showQueues } from "./queues.js";
import { askForToken, get, reason, setUpTokenForm } from "./server.js";
import { setUpStream, showStream } from "./stream.js";
import { age, counted, element, field, fillTable, number, part, rate, say, size } from "./view.js";

const PAUSE_MS = 1000;
/** A look costs the server time for every queue, so past this many the pause grows. */
const MANY_QUEUES = 100_000;
let pauseMs = PAUSE_MS;
const overall = new Trend();
/** Set when something changes during a look, so that the next one follows at once. */
let isStale = false;
let endPause = () => {};
let syncs = { count: 0, seconds: 0, mean: "–" };

function lookAgain() {
  isStale = true;
  endPause();
}

/** @param {string} state @param {string | null} trouble */
function showHealth(state, trouble) {
  say("health", state);
  part("health").classList.toggle("bad", state !== "Healthy");
  say("trouble", trouble ?? "");
  part("trouble").hidden = trouble === null;
}

/** @param {string[]} texts */
function tile(texts) {
  return element("div", "", ...texts.map((text, position) => element(position === 0 ? "dt" : "dd", "", text)));
}

/** A token with a prefix gets no figures for the whole server.
 * @param {import("./server.js").Stats} stats */
function showTiles({ totals, server, queue_count: count, time_ms: time }) {
  overall.record(time, totals);
  const tiles = [
    ["Ready", number(totals.ready), `in ${counted(count, "queue")} · ${number(totals.leased)} leased`],
    ["In per second", rate(overall.latest("added")), `${rate(overall.latest("removed"))} out`],
  ];
  if (server) {
    const figure = (/** @type {string} */ name) => server[name] ?? 0;
    const [made, seconds] = [figure("sync_seconds_count"), figure("sync_seconds_sum")];
    const mean = `${(((seconds - syncs.seconds) / (made - syncs.count)) * 1000).toFixed(2)} ms`;
    syncs = { count: made, seconds, mean: made > syncs.count ? mean : syncs.mean };
    tiles.push(
      ["Connections", number(figure("connections")), `${number(figure("waiting_connections"))} waiting`],
      ["Sync time", syncs.mean, counted(made, "sync")],
      ["Disk", size(figure("disk_bytes")), `room for ${size(figure("disk_room_bytes"))}`],
      ["Memory", size(figure("resident_memory_bytes")), `${size(figure("index_bytes"))} of indexes`],
    );
  }
  part("tiles").replaceChildren(...tiles.map(tile));
}

async function showStats() {
  try {
    /** @type {import("./server.js").Stats} */
    const stats = await get(`stats?match=${encodeURIComponent(field("match").value.trim())}`);
    const { version, server, refusing, filters, topics } = stats;
    pauseMs = PAUSE_MS * Math.max(1, stats.queue_count / MANY_QUEUES);
    part("live").hidden = false;
    showHealth(refusing === null ? "Healthy" : "Refusing writes", refusing);
    say("about", server ? `${version} · up ${age(server.uptime_seconds ?? 0)}` : version);
    showTiles(stats);
    fillTable("filters", filters.map(({ name, items, bytes }) => [name, number(items), size(bytes)]));
    say("filters-note", filters.length === 0 ? "None yet." : "");
    fillTable("topics", topics.map(({ name, subscribers, calls }) => [name, number(subscribers), number(calls)]));
    say("topics-note", topics.length === 0 ? "Nobody subscribes." : "");
    await showQueues(stats);
  } catch (error) {
    const isLocked = askForToken(error);
    showHealth(isLocked ? "Locked" : "Unavailable", isLocked ? null : reason(error));
    part("live").hidden ||= isLocked;
  }
}

setUpTokenForm();
for (const setUp of [setUpQueues, setUpActions, setUpStream]) setUp(lookAgain);
showCommands("default");
document.addEventListener("visibilitychange", lookAgain);
for (;;) {
  isStale = false;
  if (!document.hidden) await Promise.all([showStats(), showStream(), showCluster()]);
  await new Promise((resolve) => {
    endPause = () => resolve(undefined);
    setTimeout(endPause, isStale ? 0 : pauseMs);
  });
}
