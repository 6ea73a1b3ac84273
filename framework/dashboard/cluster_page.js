// The map of GPUs, what is out of service or reserved, and the latest jobs.

import { ask } from "./api.js";
import { draw, el } from "./dom.js";
import { clock, counted } from "./format.js";
import { gpuMap } from "./gpu_map.js";
import { jobList } from "./job_list.js";
import { commaSeparated, hostLink, link, section, setTitle, warning } from "./parts.js";
import { cordonsSection, reservationsSection } from "./restrictions.js";

const MOST_LOST_NAMED = 10;
const LISTS = [
  { title: "Queue", state: "pending", rows: 20, whenEmpty: "No job is waiting." },
  { title: "Running", state: "launched", rows: 20, whenEmpty: "No job is running." },
  { title: "Ended", state: "ended", rows: 10, whenEmpty: "No job has ended." },
];

export function clusterPage({ signal }) {
  setTitle("Cluster");
  const [lost, restrictions] = [
    el("div", { id: "lost", role: "status" }),
    el("div", { class: "pair" }),
  ];
  const map = gpuMap();
  const lists = LISTS.map(({ title, state, rows, whenEmpty }) =>
    jobList({
      id: title.toLowerCase(),
      query: () => ({ state, rows }),
      whenEmpty,
      pageSignal: signal,
      footer: (hasMore) => hasMore && el("p", {}, link({ jobs: "", state }, "Show all")),
    }),
  );

  async function refreshMap() {
    const cluster = await ask("ui/map", { signal });
    map.show(cluster);
    draw(lost, lostWarning(cluster));
    draw(restrictions, cordonsSection(cluster.cordons), reservationsSection(cluster.reservations));
  }

  const node = el(
    "div",
    {},
    el("h1", { class: "unseen" }, "Cluster"),
    lost,
    section("GPUs", map.node),
    restrictions,
    LISTS.map(({ title }, place) => section(title, lists[place].node)),
  );
  return {
    node,
    refresh: () => Promise.all([refreshMap(), ...lists.map((each) => each.refresh())]),
  };
}

/** A host that an admin has cordoned is expected to go. */
function lostWarning({ hosts, cordons }) {
  const expected = new Set(
    cordons.filter((c) => !c.device && c.cause === "admin").map((c) => c.host),
  );
  const lost = hosts.filter((host) => host.lost_at && !expected.has(host.name));
  if (!lost.length) {
    return hosts.every((host) => host.lost_at) && warning("No agent is active, so no job can run.");
  }
  const named = lost.slice(0, MOST_LOST_NAMED).map((host) => hostLink(host.name));
  const others = lost.length > named.length && ` and ${lost.length - named.length} more`;
  const at = clock(Math.max(...lost.map((host) => host.lost_at)));
  return warning(
    `The cluster has lost ${counted(lost.length, "host")}, ${lost.length > 1 ? "the last " : ""}at ${at}: `,
    commaSeparated(named),
    others,
  );
}
