// A job's ranks in its latest attempt: where each is, its state, and its use of its GPUs.

import { el } from "./dom.js";
import { counted, duration, mebibytes } from "./format.js";
import { commaSeparated, hostLink, note, row, scrolling, section, table } from "./parts.js";
import { plot } from "./plot.js";

const HEADS = ["Rank", "Host", "State", "Silent for", "Busy", "GPU memory"];

export function ranksSection(job, silentHosts) {
  const attempt = job.attempts.at(-1);
  if (!attempt) return null;
  const ranks = attempt.hosts.flatMap((share) =>
    share.ranks.map((rank) => describe(rank, share, silentHosts[share.host])),
  );
  // In a large gang, the rank that failed and any that have exited should not need a search.
  const urgency = ({ rank, status }) =>
    (rank === attempt.failure?.rank) + (status?.exit_code != null);
  ranks.sort((a, b) => urgency(b) - urgency(a));
  const rows = ranks.map((rank) =>
    row(HEADS, cells(rank, attempt, job), { "data-key": rank.rank }),
  );
  const total = (key) => attempt.hosts.reduce((sum, share) => sum + share[key], 0);
  return section(
    "Ranks",
    note(
      `Attempt ${attempt.number}: ${counted(total("gpus"), "GPU")}, ${counted(total("cpus"), "cpu")} `,
      `and ${mebibytes(total("memory_mib"))} of memory on ${counted(attempt.hosts.length, "host")}`,
    ),
    scrolling("Ranks", table(HEADS, rows)),
  );
}

const describe = (rank, share, silence) => ({
  rank,
  share,
  silence,
  status: share.rank_statuses.find((each) => each.rank === rank),
  use: share.use.filter((each) => each.rank === rank),
});

function cells({ rank, share, silence, status, use }, attempt, job) {
  const isRunning = status && status.exit_code == null && !silence;
  const readings = (key, format) => {
    const values = use
      .map((each) => each[isRunning ? key : `peak_${key}`])
      .filter((each) => each != null);
    return values.length ? [commaSeparated(values.map(format)), !isRunning && " at most"] : null;
  };
  return [
    rank,
    hostLink(share.host),
    stateOf({ status, share, silence }, attempt, job),
    isRunning ? duration(status.silent_s) : null,
    readings("busy_percent", percent),
    readings("memory_mib", mebibytes),
  ];
}

function stateOf({ status, share, silence }, attempt, job) {
  if (status?.exit_code != null) return `exited with code ${status.exit_code}`;
  if (attempt.ended_at && !attempt.started_at) return "not started";
  if (silence) return silence;
  if (share.pulling) return `pulling its image (${share.pulling})`;
  if (job.state === "starting") return "starting";
  return job.script && share !== attempt.hosts[0] ? "kept for steps" : "running";
}

const percent = (value) => `${value}%`;

export function useSection(devices) {
  if (!devices.length) return null;
  const byRank = Map.groupBy(devices, (device) => device.rank);
  const series = (column) =>
    devices.map((device) => {
      const own = byRank.get(device.rank);
      return {
        label: `rank ${device.rank}${own.length > 1 ? `, GPU ${own.indexOf(device)}` : ""}`,
        points: device.points
          .map((point) => [point[0], point[column]])
          .filter(([, value]) => value != null),
      };
    });
  return section(
    "GPU use",
    el(
      "div",
      { class: "pair" },
      plot({ title: "Busy", series: series(1), format: percent, most: 100 }),
      plot({ title: "Memory", series: series(2), format: mebibytes }),
    ),
  );
}
