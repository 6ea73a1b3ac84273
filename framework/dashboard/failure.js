// What went wrong in a job's latest attempt to fail: where, and the last lines or the stacks.

import { el } from "./dom.js";
import { clock } from "./format.js";
import { hostLink, jobLink, note } from "./parts.js";

export function failureSection(job, { asMember } = {}) {
  // Being preempted or requeued is no failure, unless the job ended of it.
  const endedOfIt = (attempt) => job.state === "failed" && attempt === job.attempts.at(-1);
  const attempt = job.attempts.findLast(
    (each) => each.failure && (each.failure.fault !== "preemption" || endedOfIt(each)),
  );
  if (!attempt) return null;
  const { rank, message, last_lines: lines, fault } = attempt.failure;
  const host = attempt.hosts.find((each) => each.ranks.includes(rank))?.host;
  const isPast = attempt !== job.attempts.at(-1) && job.state !== "failed";
  const heading = [
    asMember
      ? [jobLink(job.id, `Member ${job.id}`), `, ${job.name}, `]
      : `Attempt ${attempt.number} `,
    attempt.stacks ? "stalled" : "failed",
    host && [`: rank ${rank} on `, hostLink(host)],
  ];
  const body = [
    el("p", {}, message),
    note(
      attempt.ended_at && `It ended at ${clock(attempt.ended_at)}. `,
      fault === "cluster" && "This was the cluster's fault, and not the job's.",
    ),
    lines.length > 0 && el("pre", { tabindex: 0, "aria-label": "Last lines" }, lines.join("\n")),
    attempt.stacks && drawStacks(attempt.stacks),
  ];
  return el(
    "section",
    { id: "failure", class: isPast ? "past" : null },
    isPast ? el("details", {}, el("summary", {}, heading), body) : [el("h2", {}, heading), body],
  );
}

function drawStacks({ summary, groups }) {
  const frameLine = (frame) => `  ${frame.function} (${frame.file}:${frame.line})`;
  const texts = groups.map(({ ranks, problem, frames }) =>
    [`rank ${ranks.join(", ")}: ${problem ?? ""}`, ...frames.map(frameLine)].join("\n"),
  );
  return [
    el("p", {}, summary),
    el("pre", { tabindex: 0, "aria-label": "Stacks" }, texts.join("\n\n")),
  ];
}
