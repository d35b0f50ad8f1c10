// Commands to copy, for this server and the selected queue.
import { hasToken } from "./server.js";
import { element, part } from "./view.js";

/** @param {string} word */
function shellQuoted(word) {
  return /^[\w.:/%-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;
}

/** @param {string} queue */
export function showCommands(queue) {
  const isSecure = location.protocol === "https:";
  const base = new URL(".", location.href).href;
  const curl = hasToken() ? 'curl -H "Authorization: Bearer $HOPPERQ_TOKEN"' : "curl";
  const url = shellQuoted(`${base}queue/${encodeURIComponent(queue)}`);
  const host = shellQuoted(`${location.hostname}:${location.port || (isSecure ? 443 : 80)}`);
  const cmd = `cmd -h ${host}${isSecure ? " --tls" : ""} -q ${shellQuoted(queue)}`;
  const commands = {
    Push: `${curl} --data-binary hello ${url}`,
    Pop: `${curl} ${url}`,
    "Run a worker": `${cmd} -o --exec cat`,
    "Post to a stream": `${curl} -d temperature=21.5 ${shellQuoted(`${base}stream/KEY/`)}`,
  };
  part("commands").replaceChildren(
    ...Object.entries(commands).flatMap(([label, command]) => {
      const [code, button] = [element("code", "", command), element("button", "", "Copy")];
      button.addEventListener("click", async () => {
        // The clipboard is offered only over TLS or on loopback. Elsewhere the text is left selected.
        getSelection()?.selectAllChildren(code);
        if (!navigator.clipboard) return;
        await navigator.clipboard.writeText(command);
        button.textContent = "Copied";
        setTimeout(() => (button.textContent = "Copy"), 1500);
      });
      return [element("span", "quiet", label), code, button];
    }),
  );
}
