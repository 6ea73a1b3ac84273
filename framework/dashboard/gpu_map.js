// Every GPU as a cell, host by host.

import { address, remember } from "./address.js";
import { arrange, draw, el } from "./dom.js";
import { hostLink, note } from "./parts.js";

const USUAL_STATES = ["running", "held", "free", "cordoned"];
const RARE_STATES = ["faulty", "lost"];
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function gpuMap() {
  const [legend, grid] = [el("div", { class: "legend" }), el("div", { class: "map" })];
  const filter = el("input", {
    type: "search",
    placeholder: "Host, model, state or job id",
    "aria-label": "Filter hosts",
    value: address().get("hosts"),
    oninput() {
      remember({ hosts: filter.value });
      drawGrid();
    },
  });
  const end = el("div", { tabindex: -1 });
  const skip = el("button", { class: "unseen", onclick: () => end.focus() }, "Skip the map");
  const cards = new Map();
  let hosts = [];

  function card(host) {
    if (!cards.has(host.name)) cards.set(host.name, hostCard());
    return cards.get(host.name)(host);
  }

  function drawGrid() {
    const wanted = filter.value.trim().toLowerCase();
    const shown = hosts.filter((host) => matches(host, wanted));
    arrange(
      grid,
      shown.length ? shown.map(card) : [note(wanted ? "No host matches." : "No hosts.")],
    );
  }

  function show(cluster) {
    const reserved = Map.groupBy(cluster.reservations.flatMap(sharesOf), (share) => share.host);
    hosts = cluster.hosts
      .map((host) => ({
        ...host,
        gpus: host.gpus.map(asGpu),
        reserved: reserved.get(host.name) ?? [],
      }))
      .sort((a, b) => !a.lost_at - !b.lost_at || byName(a.name, b.name));
    drawGrid();
    draw(legend, drawLegend(hosts.flatMap((host) => host.gpus)));
  }

  const node = el("div", {}, el("div", { class: "bar" }, legend, filter), skip, grid, end);
  return { node, show };
}

/**
 * Returns a function that brings one host's node up to date, and returns it. Of a thousand hosts,
 * most change only in how busy they are, which is not drawn while they are out of sight.
 */
function hostCard() {
  let [drawn, isInSight] = [null, true];
  const oncontentvisibilityautostatechange = (event) => (isInSight = !event.skipped);
  const node = el("div", { class: "host", oncontentvisibilityautostatechange });
  return (host) => {
    const { name, models, lost_at, reserved, gpus } = host;
    const states = JSON.stringify([
      name,
      models,
      lost_at,
      reserved,
      gpus.map((gpu) => [gpu.states, gpu.job, gpu.reason]),
    ]);
    const use = gpus.map((gpu) => gpu.busy).join();
    if (states !== drawn?.states || (isInSight && use !== drawn.use)) {
      draw(node, drawHost(host));
      drawn = { states, use };
    }
    return node;
  };
}

/** A GPU that is out of service under a job is in two states. */
function asGpu([state, job, busy, outOfService]) {
  const [how, reason] = outOfService ?? [state];
  return { states: how === state ? [state] : [state, how], job, busy, reason };
}

const sharesOf = ({ team, hosts, starts_at }) =>
  Object.entries(hosts).map(([host, gpus]) => ({
    host,
    words: `${gpus} ${starts_at * 1000 > Date.now() ? "will be " : ""}reserved for ${team}`,
  }));

const matches = (host, wanted) =>
  [host.name, host.models, ...host.reserved.map((share) => share.words)].some((text) =>
    text.toLowerCase().includes(wanted),
  ) || host.gpus.some((gpu) => gpu.states.includes(wanted) || String(gpu.job) === wanted);

function drawLegend(gpus) {
  const count = (state) => gpus.filter((gpu) => gpu.states.includes(state)).length;
  const entry = (look, text) => el("span", {}, el("i", { class: `gpu ${look}` }), text);
  return [
    [...USUAL_STATES, ...RARE_STATES.filter(count)].map((state) =>
      entry(state, `${count(state)} ${state}`),
    ),
    gpus.some((gpu) => gpu.busy != null) && entry("running busy-3", "the bar shows how busy"),
  ];
}

function drawHost(host) {
  const about = host.lost_at ? "lost" : host.models;
  return [
    el("div", { class: "label" }, hostLink(host.name), el("span", { title: about }, about)),
    el("div", { class: "gpus" }, host.gpus.map(drawGpu)),
    host.reserved.map((share) => el("div", { class: "reserved" }, share.words)),
  ];
}

function drawGpu({ states, job, busy, reason }) {
  const [state] = states;
  const title = [
    job && `${state === "held" ? "held for" : "running"} job ${job}`,
    busy != null && `${busy}% busy`,
    reason == null ? !job && state : `${states.at(-1)}: ${reason}`,
  ]
    .filter(Boolean)
    .join(", ");
  const look = ["gpu", ...states, ...(busy == null ? [] : [`busy-${Math.round(busy / 20)}`])];
  const attributes = { class: look.join(" "), title };
  // The keyboard reaches these jobs through the host's page, and not through thousands of cells.
  return job
    ? el("a", { ...attributes, href: `#job=${job}`, tabindex: -1 }, job)
    : el("span", { ...attributes, role: "img" });
}
