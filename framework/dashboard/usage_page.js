// Who has used the GPUs over a period, by team and by user.

import { address, addressOf } from "./address.js";
import { ask } from "./api.js";
import { draw, el } from "./dom.js";
import { number } from "./format.js";
import { link, note, scrolling, section, setTitle, table, warning } from "./parts.js";
import { plot } from "./plot.js";

const PERIODS = { hour: 1, day: 24, week: 7 * 24, month: 30 * 24 };
const MOST_LINES = 8;
const HEADS = [
  "GPUs now",
  "Limit",
  "Jobs",
  "GPU-hours",
  "In failed attempts",
  "In preempted attempts",
];
const UNUSED = { jobs: 0, gpu_hours: 0, failed_gpu_hours: 0, preempted_gpu_hours: 0 };

export function usagePage() {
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
      [`ui/usage?hours=${PERIODS[period]}`, "v1/usage", "v1/limits"].map((path) => ask(path)),
    );
    const teams = new Map(
      Object.entries(limits.teams).map(([name, team]) => [name, [team.gpus_in_use, team.gpus]]),
    );
    const users = new Map(current.map((each) => [each.user, [each.gpus, each.gpu_limit]]));
    const hasTeams = teams.size > 0 || history.teams.some((each) => each.name);
    const idleTeams = [...teams.keys()]
      .filter((name) => !history.teams.some((each) => each.name === name))
      .map((name) => ({ name, ...UNUSED }));
    draw(
      body,
      limits.refused &&
        warning(`The last edit of the limits file is not in force: ${limits.refused}`),
      hasTeams &&
        drawGroup(
          "Team",
          history,
          [...history.teams, ...idleTeams],
          teams,
          (name) => name ?? "no team",
        ),
      drawGroup("User", history, history.users, users, (user) => link({ jobs: "", user }, user)),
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

/** `now` has, by name, the GPUs in use and the limit. */
function drawGroup(kind, history, tallies, now, nameCell) {
  const title = `By ${kind.toLowerCase()}`;
  if (!tallies.length) return section(title, note("No job had GPUs in this period."));
  const ranked = tallies.toSorted((a, b) => b.gpu_hours - a.gpu_hours);
  const rows = ranked.map((each) => [
    nameCell(each.name),
    ...(now.get(each.name) ?? [each.name && 0, null]),
    ...Object.keys(UNUSED).map((key) => number(each[key])),
  ]);
  return section(
    title,
    plot({
      title: `Mean GPUs in use, ${title.toLowerCase()}`,
      series: lines(ranked, history),
      format: number,
    }),
    scrolling(title, table([kind, ...HEADS], rows)),
  );
}

/** The largest users have a line each, and the rest share one. */
function lines(ranked, { since, until }) {
  const used = ranked.filter((each) => each.jobs);
  const [own, rest] =
    used.length > MOST_LINES
      ? [used.slice(0, MOST_LINES - 1), used.slice(MOST_LINES - 1)]
      : [used, []];
  const line = (label, tallies) => ({
    label,
    points: tallies[0].mean_gpus.flatMap((_, step, { length }) => {
      const gpus = tallies.reduce((sum, each) => sum + each.mean_gpus[step], 0);
      return [step, step + 1].map((edge) => [since + ((until - since) * edge) / length, gpus]);
    }),
  });
  return [
    ...own.map((each) => line(each.name ?? "no team", [each])),
    ...(rest.length ? [line(`${rest.length} others`, rest)] : []),
  ];
}
