// The table of queues.
import { plot } from "./charts.js";
import { select, selection, showSelection } from "./detail.js";
import { Trend, depth } from "./history.js";
import { age, counted, element, field, number, onSubmit, part, rate, say } from "./view.js";

/** Rows last from one look to the next, so that focus and clicks do too.
 * @type {Map<string, {row: HTMLElement, trend: Trend}>} */
const rows = new Map();

/** @param {string} name */
function rowFor(name) {
  const button = Object.assign(element("button", "", name), { title: name });
  const entry = rows.get(name) ?? { row: element("tr", "", element("td", "", button)), trend: new Trend() };
  entry.row.dataset.name = name;
  rows.set(name, entry);
  return entry;
}

/** @param {import("./server.js").Stats} stats */
export function showQueues({ queues, queue_count: count, time_ms: time }) {
  const busiest = queues.toSorted((left, right) => depth(right) - depth(left))[0];
  if (selection.name === "") select(busiest?.name ?? "default");

  for (const [name, { row }] of rows) {
    if (queues.some((queue) => queue.name === name)) continue;
    row.remove();
    rows.delete(name);
  }
  for (const [position, queue] of queues.entries()) {
    const { row, trend } = rowFor(queue.name);
    trend.record(time, queue);
    while (row.children.length > 1) row.lastChild?.remove();
    row.append(
      element("td", "wide", plot([trend.depth], true).picture),
      element("td", "", number(queue.ready)),
      element("td", "wide", number(queue.leased)),
      element("td", "wide", number(queue.delayed)),
      element("td", "", rate(trend.latest("added"))),
      element("td", "", rate(trend.latest("removed"))),
      element("td", "", depth(queue) > 0 ? age(queue.oldest_age_seconds) : "–"),
    );
    row.ariaCurrent = String(queue.name === selection.name);
    const occupant = part("queues").children[position] ?? null;
    if (occupant !== row) part("queues").insertBefore(row, occupant);
  }

  const none = field("match").value ? "None matches. Press Enter to open one by this name." : "None yet. A push makes one.";
  const some = `The deepest ${queues.length} of ${counted(count, "queue")}.`;
  say("queues-note", queues.length === 0 ? none : queues.length < count && !field("match").value ? some : "");
  return showSelection(queues.find(({ name }) => name === selection.name), rows.get(selection.name)?.trend);
}

/** @param {() => void} refresh */
export function setUpQueues(refresh) {
  const open = (/** @type {string | undefined} */ name) => {
    if (!name) return;
    select(name);
    part("detail").scrollIntoView({ block: "nearest" });
    refresh();
  };
  part("queues").addEventListener("click", ({ target }) => open(/** @type {Element} */ (target).closest("tr")?.dataset.name));
  onSubmit("find", () => open(field("match").value.trim()));
  part("match").addEventListener("input", refresh);
}
