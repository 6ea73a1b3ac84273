// Lines over time, with a legend that has each line's latest value.

import { el, svg } from "./dom.js";
import { clock } from "./format.js";
import { note } from "./parts.js";

const [WIDTH, HEIGHT] = [1000, 100];
const DASHES = [null, "8 4", "2 4"];
const GOLDEN_ANGLE = 137.5; // Each next hue is far from all those before it.

const look = (place) => ({
  stroke: `oklch(${place % 2 ? 70 : 58}% 0.16 ${(255 + place * GOLDEN_ANGLE) % 360})`,
  "stroke-dasharray": DASHES[Math.floor(place / 6) % DASHES.length],
});

/**
 * Each series has a `label` and `points` of time and value, and a `current` value if that is not its
 * last point's. `most` is the top of the scale.
 */
export function plot({ title, series, format, most }) {
  const shown = series.filter((each) => each.points.length);
  if (!shown.length) return note(`${title}: no readings.`);
  const points = shown.flatMap((each) => each.points);
  const extreme = (pick, column) =>
    points.reduce((best, point) => pick(best, point[column]), points[0][column]);
  const [first, last] = [extreme(Math.min, 0), extreme(Math.max, 0)];
  most ??= 2 ** Math.ceil(Math.log2(Math.max(1, extreme(Math.max, 1))));
  const position = ([at, value]) =>
    [(WIDTH * (at - first)) / (last - first || 1), HEIGHT * (1 - value / most)].map((each) =>
      each.toFixed(1),
    );
  const lines = shown.map(({ label, points }, place) =>
    // The first point is repeated, so that a single reading shows as a dot.
    svg(
      "polyline",
      { ...look(place), points: [points[0], ...points].map(position).join(" ") },
      svg("title", {}, label),
    ),
  );
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  // The labels are not part of the drawing, so they keep their size on a phone.
  const labels = (side, texts) =>
    el(
      "div",
      { class: side },
      texts.map((text) => el("span", {}, text)),
    );
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return el(
    "figure",
    {},
    el("figcaption", {}, title),
    labels("values", [most, most / 2, 0].map(format)),
    svg("svg", { ...frame, class: "lines", role: "img", "aria-label": title }, grid, lines),
    labels("times", [first, last].map(clock)),
    el(
      "ul",
      { "aria-label": `Legend of ${title}` },
      shown.map((each, place) => legendEntry(each, place, format)),
    ),
  );
}

const legendEntry = ({ label, points, current }, place, format) =>
  el(
    "li",
    {},
    svg("svg", { width: 22, height: 8 }, svg("polyline", { ...look(place), points: "1,4 21,4" })),
    `${label} `,
    el("b", {}, format(current ?? points.at(-1)[1])),
  );
