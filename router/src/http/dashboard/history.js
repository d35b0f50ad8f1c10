// What the page has seen of a queue. The server keeps counters, and rates are their differences.

const SAMPLES = 180;

/** @param {import("./server.js").Counts} counts */
export function depth(counts) {
  return counts.ready + counts.leased + counts.delayed;
}

/** @param {import("./charts.js").Point[]} points @param {import("./charts.js").Point} point */
function append(points, point) {
  if (points.push(point) > SAMPLES) points.shift();
}

export class Trend {
  /** @type {import("./charts.js").Point[]} */ depth = [];
  /** @type {import("./charts.js").Point[]} */ added = [];
  /** @type {import("./charts.js").Point[]} */ removed = [];
  /** @type {{time: number, counts: import("./server.js").Counts} | undefined} */ last;

  /** @param {number} time @param {import("./server.js").Counts} counts */
  record(time, counts) {
    const { last } = this;
    // A look that an action asked for may follow the last too closely to give a rate.
    if (last && Math.abs(time - last.time) < 500) return;
    append(this.depth, [time, depth(counts)]);
    if (last) {
      const seconds = Math.abs(time - last.time) / 1000;
      // Counters fall when the server restarts.
      const perSecond = (/** @type {number} */ rise) => Math.round((Math.max(0, rise) / seconds) * 10) / 10;
      append(this.added, [time, perSecond(counts.added - last.counts.added)]);
      append(this.removed, [time, perSecond(counts.removed - last.counts.removed)]);
    }
    this.last = { time, counts };
  }

  /** @param {"added" | "removed"} kind */
  latest(kind) {
    return this[kind].at(-1)?.[1] ?? 0;
  }
}
