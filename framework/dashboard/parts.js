// The small parts that pages share.

import { addressOf } from "./address.js";
import { el } from "./dom.js";

export const setTitle = (text) => (document.title = `${text} · Gangline`);

export const section = (title, ...children) =>
  el("section", { "data-key": title }, el("h2", {}, title), children);

export const note = (...text) => el("p", { class: "quiet" }, text);
export const warning = (...text) => el("p", { class: "warning" }, text);
export const badge = (state) => el("span", { class: `badge ${state}` }, state);
export const link = (place, ...text) => el("a", { href: addressOf(place) }, text);
export const jobLink = (id, text = id) => link({ job: id }, text);
export const hostLink = (name) =>
  el("a", { href: addressOf({ host: name }), class: "host-name" }, name);
export const labelled = (text, field) => el("label", {}, el("span", {}, text), field);

export const commaSeparated = (items) =>
  items.flatMap((item, place) => (place ? [", ", item] : [item]));

/** A box that scrolls, also by keyboard. */
export const scrolling = (label, ...children) =>
  el("div", { class: "scrolling", tabindex: 0, role: "region", "aria-label": label }, children);

/** Each cell is labelled with its column, which a phone shows in place of the table's head. */
export const row = (heads, cells, attributes = {}) =>
  el(
    "tr",
    attributes,
    cells.map((cell, place) =>
      el("td", { "data-label": heads[place], class: cell == null ? "none" : null }, cell ?? "–"),
    ),
  );

/** Each row is a list of cells, or what `row` has made of one. */
export function table(heads, rows) {
  const head = el(
    "tr",
    {},
    heads.map((text) => el("th", { scope: "col" }, text)),
  );
  const body = rows.map((each) => (Array.isArray(each) ? row(heads, each) : each));
  return el("table", { class: "columns" }, el("thead", {}, head), el("tbody", {}, body));
}

/** Names and their values. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value.length !== 0);
  return el(
    "dl",
    {},
    known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}
