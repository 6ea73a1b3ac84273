// A page of jobs as a table, in which a sweep's row opens to show its members.

import { address, remember } from "./address.js";
import { ask, latestOnly, withQuery } from "./api.js";
import { draw, el } from "./dom.js";
import { clock, duration, minute } from "./format.js";
import { badge, jobLink, link, note, row, table } from "./parts.js";

const HEADS = ["Job", "Name", "User", "GPUs", "State", "Submitted", "Waited", "Ran", "Reason"];
const MEMBERS_SHOWN = 20;

const openSweeps = () => (address().get("open") ?? "").split(".").filter(Boolean).map(Number);

/**
 * `query` returns what to ask /ui/jobs for. `footer` makes what follows the table, from whether
 * more jobs match.
 */
export function jobList({ id, query, whenEmpty, footer, pageSignal }) {
  const node = el("div", { id, class: "jobs" });

  const refresh = latestOnly(pageSignal, async (signal) => {
    const find = (values) => ask(withQuery("ui/jobs", values), { signal });
    const membersOf = async ({ id }) => [id, await find({ sweep: id, rows: MEMBERS_SHOWN })];
    const page = await find(query());
    const open = page.jobs.filter((job) => job.is_sweep && openSweeps().includes(job.id));
    const members = new Map(await Promise.all(open.map(membersOf)));
    const rows = page.jobs.flatMap((job) => [
      jobRow(job, { opener: job.is_sweep && opener(job.id, members.has(job.id)) }),
      ...memberRows(job.id, members.get(job.id)),
    ]);
    draw(node, rows.length ? table(HEADS, rows) : note(whenEmpty), footer(page.has_more));
  });

  function opener(sweep, isOpen) {
    function onclick() {
      const others = openSweeps().filter((each) => each !== sweep);
      remember({ open: (openSweeps().includes(sweep) ? others : [...others, sweep]).join(".") });
      refreshNow();
    }
    const attributes = { "aria-expanded": isOpen, "aria-label": `Members of sweep ${sweep}` };
    return el("button", { ...attributes, class: "opener", onclick });
  }

  // The page's next refresh meets the same error, and reports it.
  const refreshNow = () => refresh().catch(() => {});
  return { node, refresh, refreshNow };
}

function memberRows(sweep, page) {
  const rows = page?.jobs.map((job) => jobRow(job, { isMember: true })) ?? [];
  if (!page?.has_more) return rows;
  const more = el("td", { colspan: HEADS.length }, jobLink(sweep, "All its members"));
  return [...rows, el("tr", { class: "member", "data-key": `more of ${sweep}` }, more)];
}

function jobRow(job, { opener, isMember }) {
  const cells = [
    jobLink(job.id),
    [opener, jobLink(job.id, job.name)],
    link({ jobs: "", user: job.user }, job.user),
    job.gpus,
    el("span", { title: job.ended_at && `ended ${clock(job.ended_at)}` }, badge(job.state)),
    el("time", { title: clock(job.submitted_at) }, minute(job.submitted_at)),
    duration(job.waited_s),
    job.ran_s == null ? null : duration(job.ran_s),
    job.reason === job.state ? null : job.reason,
  ];
  return row(HEADS, cells, { "data-key": job.id, class: isMember ? "member" : null });
}
