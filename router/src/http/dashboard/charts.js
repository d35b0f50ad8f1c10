// Line charts, as SVG that stretches to fit.
import { age, element, number } from "./view.js";

/**
 * @typedef {[milliseconds: number, value: number]} Point
 * @typedef {{label: string, points: Point[]}} Series
 */

/** @param {string} tag @param {Record<string, string>} attributes @param {...Node} children */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** @param {number[]} values */
function range(values) {
  return values.length > 0 ? { low: Math.min(...values), high: Math.max(...values) } : { low: 0, high: 0 };
}

/** @param {Point[][]} lines @param {boolean} fromZero */
export function plot(lines, fromZero) {
  const times = range(lines.flat().map(([time]) => time));
  const values = range(lines.flat().map(([, value]) => value));
  if (fromZero) values.low = 0;
  const share = (/** @type {number} */ value, { low, high } = values, flat = fromZero ? 0 : 0.5) =>
    high > low ? (value - low) / (high - low) : flat;
  const groups = lines.map((points, position) => {
    const places = points.map(([time, value]) => [100 * share(time, times, 1), 100 - 100 * share(value)]);
    const [first, last] = [places[0]?.[0] ?? 0, places.at(-1)?.[0] ?? 0];
    return shape(
      "g",
      { class: `series-${position}` },
      shape("polygon", { points: `${first},100 ${places.join(" ")} ${last},100` }),
      // The last place is repeated, so that a single point shows as a dot.
      shape("polyline", { points: [...places, ...places.slice(-1)].join(" ") }),
    );
  });
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return { picture: shape("svg", frame, ...groups), times, values };
}

/** @param {Series[]} series @param {boolean} fromZero */
export function chart(series, fromZero) {
  const { picture, times, values } = plot(series.map(({ points }) => points), fromZero);
  const legend = series.map(({ label, points }, position) =>
    element("span", `series-${position}`, `${label} `, element("b", "", number(points.at(-1)?.[1] ?? 0))),
  );
  const axis = [`${number(values.low)} to ${number(values.high)}`, `over ${age((times.high - times.low) / 1000)}`];
  const labels = element("div", "axis", ...axis.map((text) => element("span", "", text)));
  return element("figure", "", element("figcaption", "", ...legend), picture, labels);
}
