// The map of GPUs, and the jobs.

import { ask } from "./api.js";
import { el, hostLink, jobTable, note, redraw, section } from "./dom.js";

const STATES = ["running", "held", "free", "cordoned"];
const MOST_ROWS = 100;
const MOST_ENDED = 10;
const byName = new Intl.Collator("en", { numeric: true }).compare;

export function overviewPage() {
  const [legend, map] = [el("div", { class: "legend" }), el("div", { class: "map" })];
  const [queue, running, ended] = ["queue", "running", "ended"].map((id) => el("div", { id }));
  const filter = el("input", {
    type: "search",
    placeholder: "Host, model, state or job",
    "aria-label": "Filter hosts",
    oninput: drawMap,
  });
  const cards = new Map();
  let hosts = [];

  function drawMap() {
    const wanted = filter.value.trim().toLowerCase();
    const shown = hosts.filter((host) => matches(host, wanted));
    for (const host of shown) {
      if (!cards.has(host.name)) cards.set(host.name, el("div", { class: "host" }));
      redraw(cards.get(host.name), host, drawHost);
    }
    const names = shown.map((host) => host.name);
    redraw(map, names, () =>
      names.length ? names.map((name) => cards.get(name)) : note("No hosts."),
    );
  }

  async function refresh() {
    const list = async (query) => (await ask(`v1/jobs?${query}`)).jobs;
    const inState = (state) => list(`state=${state}&limit=${MOST_ROWS + 1}`);
    const [mapped, pending, starting, started, recent] = await Promise.all([
      ask("ui/map"),
      ...["pending", "starting", "running"].map(inState),
      list(`limit=${MOST_ENDED}`),
    ]);
    hosts = mapped.sort((a, b) => byName(a.name, b.name));
    drawMap();
    const states = hosts.flatMap((host) => host.gpus.map(([state]) => state));
    redraw(
      legend,
      STATES.map((state) => states.filter((each) => each === state).length),
      drawLegend,
    );
    drawJobs(queue, pending, "No job is waiting.");
    drawJobs(running, [...starting, ...started], "No job is running.");
    drawJobs(ended, recent.filter((job) => job.ended_at).reverse(), "No job has ended.");
  }

  const node = el(
    "div",
    {},
    section("GPUs", el("div", { class: "bar" }, legend, filter), map),
    section("Queue", queue),
    section("Running", running),
    section("Ended", ended),
  );
  return { node, refresh };
}

const matches = (host, wanted) =>
  `${host.name} ${host.models}`.toLowerCase().includes(wanted) ||
  host.gpus.some(([state, job]) => state === wanted || String(job) === wanted);

const drawLegend = (counts) =>
  STATES.map((state, place) =>
    el("span", {}, el("i", { class: `gpu ${state}` }), `${counts[place]} ${state}`),
  );

const drawHost = (host) => [
  el(
    "div",
    { class: "label" },
    hostLink(host.name),
    el("span", { title: host.models }, host.models),
  ),
  el("div", { class: "gpus" }, host.gpus.map(drawGpu)),
];

function drawGpu([state, job]) {
  const title = job ? `${state === "held" ? "held for" : "running"} job ${job}` : state;
  const attributes = { class: `gpu ${state}`, title, "aria-label": title };
  return job ? el("a", { ...attributes, href: `#job=${job}` }, job) : el("span", attributes);
}

function drawJobs(node, jobs, none) {
  const rows = jobs.map(({ id, name, user, gpus, state, reason }) => ({
    id,
    name,
    user,
    gpus,
    state,
    reason,
  }));
  redraw(node, rows, () => [
    rows.length ? jobTable(rows.slice(0, MOST_ROWS)) : note(none),
    rows.length > MOST_ROWS &&
      note(`These are the first ${MOST_ROWS}. \`gangline list\` has the rest.`),
  ]);
}
