// One host, and what each of its devices can do.

import { ask } from "./api.js";
import { clock, el, jobLink, note, redraw, section, size, table } from "./dom.js";

const SHOWN_ABOVE = ["host", "job", "user", "id", "name"];

export function hostPage(name) {
  const [facts, devices] = [el("div"), el("div", { class: "devices" })];
  const cordons = el("div", { id: "cordons" });
  const cards = new Map();

  async function refresh() {
    const cluster = await ask(`ui/host?name=${encodeURIComponent(name)}`);
    redraw(facts, cluster.hosts[0] ?? null, drawFacts);
    redraw(
      cordons,
      cluster.cordons.filter((cordon) => cordon.host === name),
      drawCordons,
    );
    for (const device of cluster.devices) {
      if (!cards.has(device.id)) cards.set(device.id, el("section"));
      redraw(cards.get(device.id), device, drawDevice);
    }
    redraw(
      devices,
      cluster.devices.map(({ id }) => id),
      (ids) => ids.map((id) => cards.get(id)),
    );
  }
  const node = el("div", {}, el("h1", {}, name), section("Agent", facts), cordons, devices);
  return { node, refresh };
}

function drawFacts(host) {
  if (!host) return note("No agent of this name is active.");
  const { gpus, devices_found, setup, attributes, problems } = host;
  return properties({ gpus, devices_found, setup, ...attributes, problems });
}

function drawCordons(cordons) {
  const rows = cordons.map(({ device, cause, until, drain_at, reason }) => [
    device ?? "all",
    cause,
    until ? `ends ${clock(until)}` : drain_at && `requeues its jobs ${clock(drain_at)}`,
    reason,
  ]);
  return rows.length && section("Cordons", table(["Device", "Cause", "Deadline", "Reason"], rows));
}

function drawDevice(device) {
  const entries = Object.entries(device).filter(([key]) => !SHOWN_ABOVE.includes(key));
  const isGroup = ([, value]) => value?.constructor === Object;
  return [
    el("h2", {}, device.name),
    el(
      "p",
      { class: "quiet" },
      device.id,
      device.job && [", running ", jobLink(device.job, `job ${device.job}`)],
    ),
    properties(Object.fromEntries(entries.filter((entry) => !isGroup(entry)))),
    ...entries
      .filter((entry) => isGroup(entry) && Object.keys(entry[1]).length)
      .map(([key, group]) =>
        el(
          "details",
          { open: key === "links" ? null : "" },
          el("summary", {}, key),
          properties(group),
        ),
      ),
  ];
}

function properties(values) {
  const known = Object.entries(values).filter(([, value]) => value != null && value.length !== 0);
  return table(
    null,
    known.map(([key, value]) => property(key, value)),
  );
}

function property(key, value) {
  const [, label, unit] = key.match(/^(.*?)(?:_(bytes|mib))?$/s);
  const bytes = unit && typeof value === "number" && size(unit === "mib" ? value * 2 ** 20 : value);
  return [
    label.replaceAll("_", " "),
    bytes || (Array.isArray(value) ? value.join(", ") : String(value)),
  ];
}
