// One job: its state, timeline, hosts, GPU use and output.

import { ask } from "./api.js";
import {
  badge,
  clock,
  duration,
  el,
  hostLink,
  jobLink,
  jobTable,
  note,
  redraw,
  section,
  size,
  table,
} from "./dom.js";
import { outputView } from "./output.js";
import { plot } from "./plot.js";

const MOST_MEMBERS = 500;
const MOST_RANKS = 16;

export function jobPage(id, signal) {
  const [head, timeline, hosts, use, members] = ["head", "timeline", "hosts", "use", "members"].map(
    (part) => el("div", { id: part }),
  );
  const [output, rest] = [outputView(id, signal), el("div")];
  const [ranks, stacks] = ["ranks", "stacks"].map((part) => el("div", { id: part }));
  const problem = el("p", { class: "warning", role: "alert" });

  async function cancel() {
    if (!confirm(`Cancel job ${id}?`)) return;
    try {
      await ask(`v1/jobs/${id}/cancel`, { method: "POST" });
      await refresh();
    } catch (error) {
      problem.textContent = error.message;
    }
  }

  async function refresh() {
    const [job, plots] = await Promise.all([ask(`v1/jobs/${id}`), ask(`ui/use/${id}`)]);
    const isSweep = job.members.length > 0;
    redraw(rest, isSweep, () => [
      el(
        "div",
        { class: "pair" },
        section("Timeline", timeline),
        isSweep ? section("Members", members) : section("Hosts", hosts, ranks),
      ),
      stacks,
      ...(isSweep ? [] : [section("GPU use", use), section("Output", output.node)]),
    ]);
    redraw(head, [job.state, job.reason, job.warnings, job.notes, job.priority], () => drawHead(job, cancel));
    redraw(timeline, job.timeline, () =>
      table(
        null,
        job.timeline.map(({ at, what }) => [clock(at), what]),
      ),
    );
    if (isSweep) {
      const { jobs } = await ask(`v1/jobs?sweep=${id}&limit=${MOST_MEMBERS}`);
      redraw(
        members,
        jobs.filter((each) => each.id !== id),
        (shown) => [
          jobTable(shown),
          shown.length < job.members.length && note(`\`gangline list ${id}\` has the rest.`),
        ],
      );
    } else {
      const parts = job.attempts.at(-1)?.hosts ?? [];
      redraw(
        hosts,
        parts.map((part) => ({ ...part, use: null, rank_statuses: null })),
        drawHosts,
      );
      redraw(
        ranks,
        parts.flatMap((part) => part.rank_statuses),
        drawRanks,
      );
      redraw(stacks, job.attempts.findLast((attempt) => attempt.stacks) ?? null, drawStacks);
      redraw(use, plots, drawUse);
      output.follow(job);
    }
  }
  return { node: el("div", {}, head, problem, rest), refresh };
}

const drawHead = (job, onclick) => [
  el(
    "div",
    { class: "bar" },
    el("h1", {}, `Job ${job.id}: ${job.name} `, badge(job.state)),
    !job.ended_at && el("button", { class: "danger", onclick }, "Cancel"),
  ),
  el("p", {}, job.reason),
  el(
    "p",
    { class: "quiet" },
    `User ${job.user} · GPUs ${job.gpus} · priority ${job.priority}`,
    job.preemptible && " · preemptible",
    job.member_of && [" · member of ", jobLink(job.member_of, `sweep ${job.member_of}`)],
    job.after.flatMap((other) => [" · after ", jobLink(other, `job ${other}`)]),
  ),
  ...[...job.warnings, ...job.notes].map((warning) => el("p", { class: "warning" }, warning)),
];

function drawHosts(parts) {
  if (!parts.length) return note("It has not been launched.");
  const span = (ranks) => [...new Set([ranks[0], ranks.at(-1)])].join("–");
  return table(
    ["Host", "Ranks", "GPUs", "Cpus", "Memory"],
    parts.map((s) => [
      hostLink(s.host),
      span(s.ranks),
      s.gpus,
      s.cpus,
      size(s.memory_mib * 2 ** 20),
    ]),
  );
}

/** Ranks that have exited come first, and then the longest silent. */
function drawRanks(statuses) {
  const exited = (status) => status.exit_code != null;
  const sorted = statuses.toSorted((a, b) => exited(b) - exited(a) || b.silent_s - a.silent_s);
  const rows = sorted
    .slice(0, MOST_RANKS)
    .map((s) =>
      exited(s)
        ? [s.rank, `exited with code ${s.exit_code}`, null]
        : [s.rank, "running", duration(s.silent_s)],
    );
  return [
    rows.length && table(["Rank", "State", "Silent for"], rows),
    rows.length < statuses.length && note("`gangline status` has the other ranks."),
  ];
}

function drawStacks(attempt) {
  if (!attempt) return [];
  const frameLine = (frame) => `  ${frame.function} (${frame.file}:${frame.line})`;
  const groups = attempt.stacks.groups.map(({ ranks, problem, frames }) =>
    [`rank ${ranks.join(", ")}: ${problem ?? ""}`, ...frames.map(frameLine)].join("\n"),
  );
  return section(
    `Stacks when attempt ${attempt.number} stalled`,
    el("p", {}, attempt.stacks.summary),
    el("pre", {}, groups.join("\n\n")),
  );
}

function drawUse(devices) {
  if (!devices.length) return note("No readings. Only NVIDIA GPUs are monitored.");
  const series = (column) =>
    devices.map(({ rank, device_id, points }) => ({
      label: `rank ${rank}, ${device_id}`,
      points: points
        .filter((point) => point[column] != null)
        .map((point) => [point[0], point[column]]),
    }));
  return el(
    "div",
    { class: "pair" },
    plot("Busy", series(1), (percent) => `${percent}%`, 100),
    plot("Memory", series(2), (mib) => size(mib * 2 ** 20)),
  );
}
