// One job, beginning with what went wrong, or one sweep with its members.

import { address } from "./address.js";
import { ask, latestOnly } from "./api.js";
import { draw, el } from "./dom.js";
import { failureSection } from "./failure.js";
import { clock, counted, duration, sentence, shellWords } from "./format.js";
import { jobSearch } from "./job_search.js";
import { outputView } from "./output.js";
import {
  badge,
  facts,
  jobLink,
  link,
  note,
  scrolling,
  section,
  setTitle,
  warning,
} from "./parts.js";
import { ranksSection, useSection } from "./ranks.js";

export function jobPage({ viewer, signal: pageSignal }) {
  const id = address().get("job");
  if (!/^\d{1,15}$/.test(id)) {
    setTitle("No such job");
    return { node: el("div", {}, noSuchJob(`“${id}” is not a job's id`, id)), refresh() {} };
  }
  setTitle(`Job ${id}`);
  const [head, middle, rest] = [el("div"), el("div"), el("div")];
  const refusal = el("p", { class: "warning", role: "alert" });
  let fields, members, output;

  async function act(verb) {
    if (verb === "cancel" && !confirm(`Cancel job ${id}?`)) return;
    try {
      refusal.textContent = "";
      await ask(`v1/jobs/${id}/${verb}`, { method: "POST" });
      await refresh();
    } catch (error) {
      refusal.textContent = sentence(error.message);
    }
  }

  const refresh = latestOnly(pageSignal, async (signal) => {
    const get = (path) => ask(path, { signal });
    let job, use;
    try {
      [job, use] = await Promise.all([get(`v1/jobs/${id}?fields=${!fields}`), get(`ui/use/${id}`)]);
    } catch (error) {
      if (error.status !== 404) throw error;
      return draw(head, noSuchJob(error.message, id));
    }
    const [isSweep, isOwn] = [job.members.length > 0, viewer.admin || viewer.user === job.user];
    const failure = isSweep ? await sweepsFailure(job, get) : failureSection(job);
    fields ??= job.fields;
    setTitle(`${job.id} ${job.name} (${job.state})`);
    draw(head, drawHead(job, isOwn && actions(job, fields).map(button)), failure);
    draw(
      rest,
      ranksSection(job, use.silent_hosts),
      useSection(use.plots),
      el("div", { class: "pair" }, fieldsSection(job, fields), timelineSection(job)),
    );
    if (isSweep) {
      members ??= inMiddle("Members", jobSearch({ sweep: job.id, pageSignal }));
      await members.refresh();
    } else if (isOwn) {
      output ??= inMiddle("Output", outputView(job.id, pageSignal));
      output.follow(job);
    }
  });

  /** These parts keep their own nodes, so they are added once and never drawn over. */
  function inMiddle(title, part) {
    middle.append(section(title, part.node));
    return part;
  }

  const button = (verb) =>
    el(
      "button",
      { class: verb, "data-key": verb, onclick: () => act(verb) },
      verb === "retry" ? "Retry" : "Cancel",
    );
  return { node: el("div", {}, refusal, head, middle, rest), refresh };
}

async function sweepsFailure(sweep, get) {
  const { jobs, has_more } = await get(`ui/jobs?sweep=${sweep.id}&state=failed&rows=1`);
  return (
    jobs.length > 0 && [
      failureSection(await get(`v1/jobs/${jobs[0].id}`), { asMember: true }),
      has_more && el("p", {}, link({ job: sweep.id, state: "failed" }, "Show all failed members")),
    ]
  );
}

const noSuchJob = (why, text) => [
  el("h1", {}, "No such job"),
  el("p", {}, `${sentence(why)} `, link({ jobs: "", text }, "Search the jobs")),
];

/** A browser has neither the values of a job's secrets nor a terminal for an interactive job. */
const needsClient = (fields) => fields?.secret?.length > 0 || fields?.interactive;

const hasFailed = (job) => job.state === "failed" || job.state === "cancelled";

function actions(job, fields) {
  if (!job.ended_at) return ["cancel"];
  return hasFailed(job) && !needsClient(fields) ? ["retry"] : [];
}

const drawHead = (job, buttons) => [
  el(
    "div",
    { class: "bar" },
    el(
      "h1",
      {},
      `${job.members.length ? "Sweep" : "Job"} ${job.id}: ${job.name} `,
      badge(job.state),
    ),
    buttons,
  ),
  // A failure has its own section.
  ![job.state, job.attempts.at(-1)?.failure?.message].includes(job.reason) &&
    el("p", { id: "reason" }, job.reason),
  note(
    link({ jobs: "", user: job.user }, job.user),
    ` · ${counted(job.gpus, "GPU")} · priority ${job.priority}`,
    job.time_limit_s && ` · time limit ${duration(job.time_limit_s)}`,
    job.preemptible && " · preemptible",
    job.member_of && [" · member of ", jobLink(job.member_of, `sweep ${job.member_of}`)],
    job.after.map((other) => [" · after ", jobLink(other, `job ${other}`)]),
  ),
  [...job.warnings, ...job.notes].map((text) => warning(text)),
];

function fieldsSection(job, fields) {
  if (!fields) {
    return section("Command", note(`Only ${job.user} and admins can see its command and output.`));
  }
  const { command, ...others } = fields;
  return section(
    "Command",
    command?.length > 0 && el("pre", { id: "command" }, shellWords(command)),
    facts(
      Object.entries(others).map(([name, value]) => [name.replaceAll("_", " "), asText(value)]),
    ),
    hasFailed(job) && retryAdvice(job, fields),
  );
}

function retryAdvice(job, { secret, image }) {
  const command = el("code", {}, `gangline retry ${job.id}`);
  if (secret?.length) return note("A retry needs its secrets again, so run ", command, ".");
  return image && note("If its image needs a login, retry it with ", command, ".");
}

function asText(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (value?.constructor !== Object) return value === true ? "yes" : String(value);
  return Object.entries(value).map(([name, each]) => el("div", {}, `${name}=${each}`));
}

const timelineSection = (job) =>
  section(
    "Timeline",
    scrolling("Timeline", facts(job.timeline.map(({ at, what }) => [clock(at), what]))),
  );
