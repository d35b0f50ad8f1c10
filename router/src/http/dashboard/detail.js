// The selected queue: its charts and messages, and what can be done to it.
import { chart } from "./charts.js";
import { showCommands } from "./commands.js";
import { Trend, depth } from "./history.js";
import { askForToken, get, reason, request, segment } from "./server.js";
import { counted, element, field, onSubmit, part, say, size } from "./view.js";

/** @typedef {{id: number, body?: string, body_base64?: string, type: string, priority: number, attempts: number,
 *   state: string}} Message */

const SHOWN_CHARACTERS = 600;
/** Messages larger than this on average are fetched only when asked for. */
const LIVE_PEEK_BYTES = 16384;

/** Replaced on each selection, so that a late reply can tell that it is about another queue.
 * @type {{name: string, seen?: string, replay?: {from: string, to: string}}} */
export let selection = { name: "" };

/** @param {string} name */
export function select(name) {
  selection = { name };
  say("selected", name);
  for (const id of ["outcome", "messages", "messages-note"]) say(id, "");
  part("replay").hidden = true;
  showCommands(name);
}

/** @param {import("./server.js").Queue | undefined} queue @param {Trend} [trend] */
export async function showSelection(queue, trend = new Trend()) {
  part("history").replaceChildren(
    chart([{ label: "Depth", points: trend.depth }], true),
    chart([{ label: "In/s", points: trend.added }, { label: "Out/s", points: trend.removed }], true),
  );
  const [asked, seen] = [selection, JSON.stringify({ ...queue, oldest_age_seconds: 0 })];
  const isLight = !queue || queue.bytes <= depth(queue) * LIVE_PEEK_BYTES;
  try {
    if (asked.seen === undefined || (asked.seen !== seen && isLight)) await peek();
    asked.seen = seen;
    await offerReplay();
  } catch (error) {
    if (asked === selection && asked.seen === undefined) say("messages-note", reason(error));
  }
}

async function peek() {
  const asked = selection;
  /** @type {{messages: Message[], next: number | null}} */
  const { messages, next } = await get(`queue/${segment(asked.name)}/peek?max=10`);
  if (asked !== selection) return;
  part("messages").replaceChildren(...messages.map(describe));
  say("messages-note", messages.length === 0 ? "It is empty." : next === null ? "" : "More follow.");
}

/** @param {Message} message */
function describe({ id, body, body_base64: encoded = "", type, priority, attempts, state }) {
  const facts = [`#${id}`, state, type, `priority ${priority}`, ...(attempts ? [counted(attempts, "attempt")] : [])];
  const text = body ?? `${size(atob(encoded).length)} of binary data`;
  const shown = text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
  return element("li", "", element("div", "quiet", facts.join(" · ")), element("pre", "", shown));
}

/** Offered both on a queue that has dead letters and on their own queue. */
async function offerReplay() {
  const asked = selection;
  const to = asked.name.replace(/(?<=.)\.dead$/, "");
  const from = (await get(`queue/${segment(to)}/settings`)).dead_letter;
  const { ready, delayed } = await get(`queue/${segment(from)}/stats`);
  if (asked !== selection) return;
  asked.replay = { from, to };
  part("replay").hidden = ready + delayed === 0 || ![from, to].includes(asked.name);
  say("replay", `Replay ${counted(ready + delayed, "dead letter")}`);
}

/** @param {() => void} refresh */
export function setUpActions(refresh) {
  /** @param {() => Promise<string>} action */
  async function act(action) {
    const outcome = await action().then(
      (text) => ({ text, className: "quiet" }),
      (error) => (askForToken(error), { text: reason(error), className: "bad" }),
    );
    say("outcome", outcome.text);
    part("outcome").className = outcome.className;
    refresh();
  }

  onSubmit("push", () =>
    act(async () => {
      const response = await request("POST", `queue/${segment(selection.name)}`, field("body").value);
      field("body").value = "";
      return `Pushed #${response.headers.get("X-Message-Id")}.`;
    }),
  );
  part("peek").addEventListener("click", () => act(() => peek().then(() => "")));
  part("replay").addEventListener("click", () =>
    act(async () => {
      const { from = "", to = "" } = selection.replay ?? {};
      const response = await request("POST", `queue/${segment(from)}/move?to=${encodeURIComponent(to)}`);
      return `Moved ${counted((await response.json()).moved, "message")} to ${to}.`;
    }),
  );
  part("purge").addEventListener("click", () => {
    say("question", `Remove every message of ${selection.name}, leased and delayed ones too? This cannot be undone.`);
    /** @type {HTMLDialogElement} */ (part("confirm")).showModal();
  });
  part("confirmed").addEventListener("click", () =>
    act(async () => {
      await request("POST", `queue/${segment(selection.name)}/purge`);
      selection.seen = undefined;
      return "Purged.";
    }),
  );
}
