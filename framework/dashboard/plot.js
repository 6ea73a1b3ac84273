// A line for each device, over time.

import { clock, el, fill, note } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 160, 62, 550, 10, 138];
const COLOURS = 8;

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function plot(title, series, format, most) {
  const points = series.flatMap((each) => each.points);
  if (!points.length) return note(`${title}: the driver gives no figure.`);
  const extreme = (pick, column) =>
    points.reduce((best, p) => pick(best, p[column]), points[0][column]);
  const [first, last] = [extreme(Math.min, 0), extreme(Math.max, 0)];
  most ??= 2 ** Math.ceil(Math.log2(Math.max(2, extreme(Math.max, 1))));
  const x = (at) => LEFT + ((RIGHT - LEFT) * (at - first)) / (last - first || 1);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / most;
  const grid = [0, most / 2, most].flatMap((value) => [
    svg("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const lines = series.map(({ label, points }, place) =>
    svg(
      "polyline",
      {
        class: `line-${place % COLOURS}`,
        // Repeat the first point, so that a single reading shows as a dot.
        points: [...points.slice(0, 1), ...points]
          .map(([at, value]) => `${x(at)},${y(value)}`)
          .join(" "),
      },
      svg("title", {}, label),
    ),
  );
  return el(
    "figure",
    {},
    el("figcaption", {}, title),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      grid,
      svg("text", { x: LEFT, y: HEIGHT - 4 }, clock(first)),
      svg("text", { x: RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, clock(last)),
      lines,
    ),
  );
}
