// A job's output, with its search, its choice of rank and attempt, and what is said under it.

import { address, remember } from "./address.js";
import { stream, withQuery } from "./api.js";
import { draw, el } from "./dom.js";
import { counted, number, sentence } from "./format.js";
import { OutputBox } from "./output_box.js";
import { download } from "./output_download.js";
import { MOST_LINES, OutputReading } from "./output_reading.js";
import { labelled, note, warning } from "./parts.js";

const FIRST_LINES = 2000;
const FEWEST_LINES_PER_RANK = 5;
const MOST_PROBLEMS = 10;
const TYPING_MS = 300;

export function outputView(id, pageSignal) {
  const [box, remarks] = [new OutputBox(), el("div", { id: "remarks", role: "status" })];
  const field = (name, attributes) =>
    el("input", { ...attributes, value: address().get(name), oninput });
  const search = field("search", { type: "search" });
  const rank = field("rank", { type: "number", min: 0, placeholder: "all" });
  const attempt = field("attempt", { type: "number", min: 1, placeholder: "all" });
  const downloadButton = el("button", { onclick: save }, "Download");
  let job, reading, typing, downloadError;
  let lineBudget = FIRST_LINES;

  const choice = () => ({ rank: rank.value, attempt: attempt.value });
  const opener = (chosen) => (query, signal) =>
    stream(
      withQuery(`v1/jobs/${id}/logs`, { ...chosen, ...query }),
      AbortSignal.any([pageSignal, signal]),
    );

  function oninput() {
    remember({ ...choice(), search: search.value });
    clearTimeout(typing);
    typing = setTimeout(restart, TYPING_MS);
  }

  function restart() {
    reading?.stop();
    box.clear();
    const wanted = search.value.toLowerCase();
    reading = new OutputReading({ box, wanted, open: opener(choice()), onChange: drawRemarks });
    resume();
  }

  function resume() {
    const share = Math.floor(lineBudget / (rank.value ? 1 : mostRanks(job)));
    box.linesPerRank = reading.wanted ? Infinity : Math.max(FEWEST_LINES_PER_RANK, share);
    if (!wrongChoice(job, rank, attempt)) reading.resume();
    drawRemarks();
  }

  /** Called at each refresh of the page. */
  function follow(latest) {
    const hasRunAgain = latest.attempts.length > job?.attempts.length;
    job = latest;
    if (!reading) return restart();
    if (hasRunAgain && !reading.wanted) reading.isDone = false;
    resume();
  }

  function drawRemarks() {
    const errors = [
      ...reading.problems,
      reading.error,
      downloadError,
      wrongChoice(job, rank, attempt),
    ].filter(Boolean);
    const isEmpty = reading.isDone && !box.lineCount && !errors.length;
    draw(
      remarks,
      remark(isEmpty),
      errors.slice(-MOST_PROBLEMS).map((text) => warning(sentence(text))),
    );
  }

  function remark(isEmpty) {
    if (!job.attempts.length) return note("It has not been launched.");
    if (reading.wanted) return note(searchResult(reading, job));
    if (reading.isPaused) return note("Paused while you read. Scroll to the end to go on.");
    if (isEmpty) return note("Nothing was printed.");
    return (
      (reading.hasSkippedLines || box.hasDroppedLines) &&
      note(
        `Each rank's last ${counted(box.linesPerRank, "line")} are shown. `,
        "Search and Download also have the earlier ones. ",
        lineBudget < MOST_LINES &&
          el("button", { "data-key": "more", onclick: showMore }, "Show more"),
      )
    );
  }

  function showMore() {
    lineBudget *= 4;
    restart();
  }

  async function save() {
    const chosen = Object.entries(choice()).filter(([, value]) => value);
    const name = `${["job", id, ...chosen.flat()].join("-")}.log`;
    [downloadButton.disabled, downloadError] = [true, null];
    try {
      await download(name, opener(choice())({}, pageSignal));
    } catch (error) {
      downloadError = `the download failed: ${error.message}`;
    }
    downloadButton.disabled = false;
    drawRemarks();
  }

  addEventListener("visibilitychange", () => document.hidden && reading?.stop(), {
    signal: pageSignal,
  });
  const fields = el(
    "div",
    { class: "fields" },
    labelled("Search output", search),
    labelled("Rank", rank),
    labelled("Attempt", attempt),
    downloadButton,
  );
  return { node: el("div", {}, fields, box.node, remarks), follow };
}

/** A script's output is all rank 0's. */
const ranksOf = (job, attempt) =>
  job.script ? 1 : attempt.hosts.reduce((sum, share) => sum + share.ranks.length, 0);

const mostRanks = (job) =>
  job.attempts.reduce((most, each) => Math.max(most, ranksOf(job, each)), 1);

function wrongChoice(job, rank, attempt) {
  const check = (noun, field, first, last) => {
    const isRight = /^\d+$/.test(field.value) && field.value >= first && field.value <= last;
    const known = first === last ? `only ${noun} ${first}` : `${noun}s ${first} to ${last}`;
    return field.value && !isRight && `there is no ${noun} ${field.value}; this job has ${known}`;
  };
  return (
    job.attempts.length > 0 &&
    (check("rank", rank, 0, mostRanks(job) - 1) ||
      check("attempt", attempt, 1, job.attempts.length))
  );
}

function searchResult({ isDone, matches }, job) {
  if (matches >= MOST_LINES)
    return `Only the first ${number(MOST_LINES)} matching lines are shown.`;
  if (!isDone) return "Searching…";
  return `${counted(matches, "matching line")}${job.ended_at ? "" : " when you searched"}.`;
}
