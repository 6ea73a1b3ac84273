// What keeps jobs off GPUs: cordons and reservations, with their reasons.

import { el } from "./dom.js";
import { counted, minute } from "./format.js";
import { commaSeparated, hostLink, jobLink, scrolling, section, table, warning } from "./parts.js";

const MOST_HOSTS_NAMED = 8;

export function cordonsSection(cordons) {
  const rows = cordons.map(({ host, device, cause, until, drain_at, reason }) => [
    hostLink(host),
    device ? el("span", { class: "device", title: device }, device) : "all",
    cause.replace("_", " "),
    [
      el("div", {}, reason),
      until && el("div", { class: "quiet" }, `ends ${minute(until)}`),
      drain_at && el("div", { class: "quiet" }, `requeues its jobs ${minute(drain_at)}`),
    ],
  ]);
  return listing("Cordons", ["Host", "Device", "Cause", "Reason"], rows);
}

export function reservationsSection(reservations) {
  const rows = reservations.map((each) => [
    each.team,
    [counted(each.gpus, "GPU"), where(Object.keys(each.hosts))],
    [el("time", {}, minute(each.starts_at)), " to ", el("time", {}, minute(each.ends_at))],
    [each.reason, problem(each)],
  ]);
  return listing("Reservations", ["Team", "GPUs", "When", "Reason"], rows);
}

const listing = (title, heads, rows) =>
  rows.length > 0 && section(title, scrolling(title, table(heads, rows)));

function where(names) {
  if (names.length > MOST_HOSTS_NAMED) return ` on ${names.length} hosts`;
  return names.length > 0 && [" on ", commaSeparated(names.map(hostLink))];
}

function problem({ gpus, hosts, jobs_in_the_way: jobs }) {
  const kept = Object.values(hosts).reduce((sum, count) => sum + count, 0);
  if (kept < gpus) return warning(`Only ${kept} of its GPUs are in service.`);
  return (
    jobs.length > 0 &&
    warning("In its way: ", commaSeparated(jobs.map((id) => jobLink(id, `job ${id}`))))
  );
}
