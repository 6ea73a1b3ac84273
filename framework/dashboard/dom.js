// Pages are built from nodes and never from markup, so users' text stays text.

export function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const drawn = new WeakMap();

/** Draws only when the data has changed, so that the selection, focus and tooltips survive. */
export function redraw(node, data, draw) {
  const signature = JSON.stringify(data);
  if (drawn.get(node) !== signature) {
    drawn.set(node, signature);
    node.replaceChildren(...[draw(data)].flat().filter(Boolean));
  }
}

export const table = (heads, rows) =>
  el(
    "table",
    {},
    heads &&
      el(
        "thead",
        {},
        el(
          "tr",
          {},
          heads.map((head) => el("th", {}, head)),
        ),
      ),
    el(
      "tbody",
      {},
      rows.map((row) =>
        el(
          "tr",
          {},
          row.map((cell) => el("td", {}, cell ?? "–")),
        ),
      ),
    ),
  );

export const section = (title, ...children) => el("section", {}, el("h2", {}, title), ...children);
export const note = (text) => el("p", { class: "quiet" }, text);
export const badge = (state) => el("span", { class: `badge ${state}` }, state);
export const jobLink = (id, text = id) => el("a", { href: `#job=${id}` }, text);
export const hostLink = (name) => el("a", { href: `#host=${encodeURIComponent(name)}` }, name);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleString("sv"); // Swedish uses ISO order

export const duration = (seconds) =>
  seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const jobTable = (jobs) =>
  table(
    ["Job", "Name", "User", "GPUs", "State", "Reason"],
    jobs.map((j) => [
      jobLink(j.id),
      jobLink(j.id, j.name),
      j.user,
      j.gpus,
      badge(j.state),
      j.reason,
    ]),
  );
