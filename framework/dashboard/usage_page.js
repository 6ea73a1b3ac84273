// Who has used the GPUs over a period, by team and by user.

import { address, addressOf } from "./address.js";
import { ask } from "./api.js";
import { draw, el } from "./dom.js";
import { number } from "./format.js";
import { link, note, scrolling, section, setTitle, table, warning } from "./parts.js";
import { plot } from "./plot.js";

const PERIODS = { hour: 1, day: 24, week: 7 * 24, month: 30 * 24 };
const MOST_LINES = 8;
const NO_TEAM = "no team";
const HEADS = [
  "GPUs now",
  "Limit",
  "Jobs",
  "GPU-hours",
  "In failed attempts",
  "In preempted attempts",
];
const UNUSED = { jobs: 0, gpu_hours: 0, failed_gpu_hours: 0, preempted_gpu_hours: 0 };

export function usagePage({ signal }) {
  setTitle("Usage");
  const period = Object.keys(PERIODS).find((each) => each === address().get("period")) ?? "day";
  const choices = Object.keys(PERIODS).map((each) =>
    el(
      "a",
      {
        href: addressOf({ usage: "", period: each }),
        "aria-current": each === period ? "page" : null,
      },
      `Last ${each}`,
    ),
  );
  const body = el("div", {}, note("Adding up…"));

  async function refresh() {
    const [history, current, limits] = await Promise.all(
      [`ui/usage?hours=${PERIODS[period]}`, "v1/usage", "v1/limits"].map((path) =>
        ask(path, { signal }),
      ),
    );
    const teams = teamRows(history, current, limits);
    const userLink = (user) => link({ jobs: "", user }, user);
    draw(
      body,
      limits.refused &&
        warning(`The last edit of the limits file is not in force: ${limits.refused}`),
      teams.some((each) => each.name) &&
        drawGroup("Team", history, teams, (name) => name ?? NO_TEAM),
      drawGroup("User", history, userRows(history, current), userLink),
    );
  }

  const bar = el(
    "div",
    { class: "bar" },
    el("h1", {}, "Usage"),
    el("nav", { "aria-label": "Period" }, choices),
  );
  return { node: el("div", {}, bar, body), refresh, refreshMs: 60_000 };
}

const sum = (items, valueOf) => items.reduce((total, each) => total + valueOf(each), 0);

function userRows(history, current) {
  const now = new Map(current.map((each) => [each.user, each]));
  return history.users.map((each) => ({
    ...each,
    gpus: now.get(each.name)?.gpus ?? 0,
    limit: now.get(each.name)?.gpu_limit,
  }));
}

/** Also the teams that used nothing. */
function teamRows(history, current, limits) {
  const teams = new Map(Object.entries(limits.teams));
  const used = new Map(history.teams.map((each) => [each.name, each]));
  const inNoTeam =
    sum(current, (each) => each.gpus) - sum([...teams.values()], (each) => each.gpus_in_use);
  return [...new Set([...used.keys(), ...teams.keys()])].map((name) => ({
    ...(used.get(name) ?? { name, ...UNUSED }),
    gpus: name == null ? Math.max(0, inNoTeam) : (teams.get(name)?.gpus_in_use ?? 0),
    limit: teams.get(name)?.gpus,
  }));
}

function drawGroup(kind, history, tallies, nameCell) {
  const title = `By ${kind.toLowerCase()}`;
  if (!tallies.length) return section(title, note("No job had GPUs in this period."));
  const ranked = tallies.toSorted((a, b) => b.gpu_hours - a.gpu_hours);
  const rows = ranked.map((each) => [
    nameCell(each.name),
    each.gpus,
    each.limit,
    ...Object.keys(UNUSED).map((key) => number(each[key])),
  ]);
  return section(
    title,
    plot({
      title: `GPUs in use, ${title.toLowerCase()}`,
      series: lines(ranked, history),
      format: number,
    }),
    scrolling(title, table([kind, ...HEADS], rows)),
  );
}

/** The largest users have a line each, and the rest share one. */
function lines(ranked, { since, until }) {
  const own = ranked.filter((each) => each.jobs);
  const rest = own.length > MOST_LINES ? own.splice(MOST_LINES - 1) : [];
  const line = (label, tallies) => ({
    label,
    current: sum(tallies, (each) => each.gpus),
    points: tallies[0].mean_gpus.flatMap((_, step, { length }) => {
      const gpus = sum(tallies, (each) => each.mean_gpus[step]);
      return [step, step + 1].map((edge) => [since + ((until - since) * edge) / length, gpus]);
    }),
  });
  return [
    ...own.map((each) => line(each.name ?? NO_TEAM, [each])),
    ...(rest.length ? [line(`${rest.length} others`, rest)] : []),
  ];
}
