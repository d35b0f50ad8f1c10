// A live plot of one stream's numbers.
import { chart } from "./charts.js";
import { askForToken, get, reason, segment } from "./server.js";
import { counted, field, onSubmit, part, say } from "./view.js";

/** @typedef {{id: number, created: string, values: Record<string, string[]>}} Reading */

const KEPT_READINGS = 300;
const PLOTTED_FIELDS = 12;

/** The key stays out of the address bar and out of storage.
 * @type {{key: string, readings: Reading[]} | undefined} */
let watched;

export async function showStream() {
  const asked = watched;
  if (!asked) return;
  try {
    const since = asked.readings.at(-1)?.id;
    const query = `latest=${KEPT_READINGS}${since === undefined ? "" : `&since=${since}`}`;
    /** @type {{messages: Reading[]}} */
    const { messages } = await get(`stream/${segment(asked.key)}/?${query}`);
    if (asked !== watched) return;
    asked.readings = [...asked.readings, ...messages].slice(-KEPT_READINGS);
    drawReadings(asked.readings);
  } catch (error) {
    askForToken(error);
    say("stream-note", reason(error));
  }
}

/** Each field gets its own chart, since their scales differ.
 * @param {Reading[]} readings */
function drawReadings(readings) {
  /** @type {Map<string, import("./charts.js").Point[]>} */
  const fields = new Map();
  for (const { created, values } of readings) {
    for (const [name, [text = ""]] of Object.entries(values)) {
      if (text.trim() === "" || !Number.isFinite(Number(text))) continue;
      const points = fields.get(name) ?? [];
      points.push([Date.parse(created), Number(text)]);
      fields.set(name, points);
    }
  }
  const charts = [...fields].slice(0, PLOTTED_FIELDS).map(([label, points]) => chart([{ label, points }], false));
  part("plots").replaceChildren(...charts);
  const none = readings.length === 0 ? "Nothing has been posted under this key yet." : "Its values are not numbers.";
  const some = fields.size > charts.length ? `The first ${charts.length} of ${counted(fields.size, "field")}.` : "";
  say("stream-note", fields.size === 0 ? none : some);
}

/** @param {() => void} refresh */
export function setUpStream(refresh) {
  onSubmit("watch", () => {
    watched = { key: field("stream-key").value, readings: [] };
    refresh();
  });
}
