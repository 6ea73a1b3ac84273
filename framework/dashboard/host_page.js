// One host: what keeps jobs off it, and what each of its devices does and can do.

import { address } from "./address.js";
import { ask, withQuery } from "./api.js";
import { draw, el } from "./dom.js";
import { clock, mebibytes, size } from "./format.js";
import { commaSeparated, facts, jobLink, note, section, setTitle, warning } from "./parts.js";
import { cordonsSection, reservationsSection } from "./restrictions.js";

const SHOWN_ABOVE = ["host", "job", "user", "id", "name", "cordon", "problem"];

export function hostPage({ signal }) {
  const [name, node] = [address().get("host"), el("div")];
  setTitle(name);

  async function refresh() {
    const page = await ask(withQuery("ui/host", { name: name || " " }), { signal });
    draw(
      node,
      el("h1", {}, name),
      section("Agent", page.host ? drawAgent(page.host) : drawAbsence(page.lost_at)),
      cordonsSection(page.cordons),
      reservationsSection(page.reservations),
      el(
        "div",
        { class: "pair" },
        page.devices.map((device) => drawDevice(device, page.use[device.id])),
      ),
    );
  }
  return { node, refresh };
}

const drawAbsence = (lostAt) =>
  lostAt
    ? warning(`This host was lost at ${clock(lostAt)}. The master has no active agent of its name.`)
    : note("No agent of this name is active.");

function drawAgent({
  gpus,
  devices_found,
  setup,
  attributes,
  problems,
  jobs,
  held_gpus,
  held_for,
}) {
  return [
    problems.map((problem) => warning(problem)),
    facts([
      ["jobs", commaSeparated(jobs.map((id) => jobLink(id)))],
      ["held", held_for && [`${held_gpus} for `, jobLink(held_for, `job ${held_for}`)]],
      ...properties({ gpus, devices_found, setup, ...attributes }),
    ]),
  ];
}

function drawDevice(device, use) {
  const entries = Object.entries(device).filter(([key]) => !SHOWN_ABOVE.includes(key));
  const isGroup = ([, value]) => value?.constructor === Object;
  const groups = entries.filter((entry) => isGroup(entry) && Object.keys(entry[1]).length);
  return el(
    "section",
    { "data-key": device.id },
    el("h2", {}, device.name),
    note(device.id),
    device.cordon != null && warning(`Cordoned: ${device.cordon}`),
    device.problem && warning(device.problem),
    facts([
      ["running", device.job && [jobLink(device.job, `job ${device.job}`), ` of ${device.user}`]],
      ["busy", use?.busy_percent == null ? null : `${use.busy_percent}%`],
      ["memory in use", use?.memory_mib == null ? null : mebibytes(use.memory_mib)],
      ...properties(Object.fromEntries(entries.filter((entry) => !isGroup(entry)))),
    ]),
    groups.map(([key, group]) =>
      el("details", {}, el("summary", {}, key), facts(properties(group))),
    ),
  );
}

const properties = (values) =>
  Object.entries(values)
    .filter(([, value]) => value != null)
    .map(([key, value]) => property(key, value));

function property(key, value) {
  const [, label, unit] = key.match(/^(.*?)(?:_(bytes|mib))?$/s);
  const amount = unit && typeof value === "number" && (unit === "mib" ? mebibytes : size)(value);
  return [
    label.replaceAll("_", " "),
    amount || (Array.isArray(value) ? value.join(", ") : String(value)),
  ];
}
