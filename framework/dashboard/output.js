// A job's output: each rank's last lines followed live, a search of all of it, and a download.

import { Refusal, stream, withQuery } from "./api.js";
import { draw, el } from "./dom.js";
import { counted, number, sentence } from "./format.js";
import { OutputBox } from "./output_box.js";
import { LineReader, attemptHeading, plain } from "./output_lines.js";
import { labelled, note, warning } from "./parts.js";

const FIRST_LINES = 2000;
const MOST_LINES = 32_000;
const FEWEST_LINES_PER_RANK = 5;
const MOST_PROBLEMS = 10;
const TYPING_MS = 300;

export function outputView(id, pageSignal) {
  const [box, remarks] = [new OutputBox(), el("div", { id: "remarks", role: "status" })];
  const picker = (min) =>
    el("input", { type: "number", min, placeholder: "all", oninput: restart });
  const [rank, attempt] = [picker(0), picker(1)];
  let typing;
  const search = el("input", {
    type: "search",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(restart, TYPING_MS);
    },
  });
  const downloadButton = el("button", { onclick: download }, "Download");
  let job, view;
  let lineBudget = FIRST_LINES;
  let reading = new AbortController();

  const chunks = (options, signal) =>
    stream(
      withQuery(`v1/jobs/${id}/logs`, { rank: rank.value, attempt: attempt.value, ...options }),
      signal,
    );

  function restart() {
    reading.abort();
    box.clear();
    // `state` is "stopped", "reading", "paused" while the user holds a full box, or "done".
    view = { reader: new LineReader(), wanted: search.value.toLowerCase(), state: "stopped" };
    Object.assign(view, { problems: new Set(), matches: 0, isPartial: false });
    read();
  }

  /** Starts the stream, or takes it up where it stopped. */
  async function read() {
    const own = view;
    own.error = wrongChoice(job, rank, attempt);
    if (own.error) return drawRemarks();
    const signal = AbortSignal.any([pageSignal, (reading = new AbortController()).signal]);
    const ranks = rank.value ? 1 : mostRanks(job);
    box.linesPerRank = own.wanted
      ? Infinity
      : Math.max(FEWEST_LINES_PER_RANK, Math.floor(lineBudget / ranks));
    own.state = "reading";
    drawRemarks();
    try {
      // A search reads what there is and ends, as grep does.
      for await (const batch of chunks(
        own.wanted ? {} : { follow: true, tail: box.linesPerRank },
        signal,
      )) {
        if (signal.aborted) break;
        if (batch.length) take(batch);
        if (own.state !== "reading") reading.abort();
      }
    } catch (error) {
      if (!signal.aborted) own.error = error.message;
      if (error instanceof Refusal && error.status < 500) own.state = "done";
    }
    if (own.state === "reading") own.state = "stopped";
    drawRemarks();
  }

  function take(batch) {
    const lines = [...linesOf(batch, view.reader, view.problems)];
    view.isPartial ||= batch.some((chunk) => chunk.skipped && chunk.offset > 0);
    if (view.wanted) {
      const found = [...new Set(lines)].filter(
        (line) => line.isComplete && matches(line, view.wanted),
      );
      box.add(found.slice(0, MOST_LINES - view.matches));
      view.matches += found.filter((line) => !line.isMark).length;
    } else {
      box.add(lines);
    }
    if (batch.some((chunk) => chunk.end) || view.matches >= MOST_LINES) view.state = "done";
    else if (!view.wanted && box.lineCount > lineBudget + MOST_LINES && box.isHeld)
      view.state = "paused";
    drawRemarks();
  }

  function drawRemarks() {
    const isPartial = !view.wanted && (view.isPartial || box.hasDroppedLines);
    const showMore = el("button", { "data-key": "more", onclick: showMoreLines }, "Show more");
    draw(
      remarks,
      view.wanted && note(searchResult(view)),
      isPartial &&
        note(
          `Each rank's last ${counted(box.linesPerRank, "line")} are shown. Search and Download use the whole output. `,
          lineBudget < MOST_LINES && showMore,
        ),
      view.state === "paused" && note("Paused while you read. Scroll to the end to go on."),
      !job.attempts.length && note("It has not been launched."),
      view.state === "done" &&
        !(box.lineCount || view.wanted || view.error || view.problems.size) &&
        job.attempts.length > 0 &&
        note("Nothing was printed."),
      [...view.problems, view.error]
        .filter(Boolean)
        .slice(-MOST_PROBLEMS)
        .map((text) => warning(sentence(text))),
    );
  }

  function showMoreLines() {
    lineBudget *= 4;
    restart();
  }

  async function download() {
    downloadButton.disabled = true;
    try {
      save(`job-${id}.log`, await wholeOutput(chunks({}, pageSignal)));
    } catch (error) {
      view.problems.add(`the download failed: ${error.message}`);
      drawRemarks();
    }
    downloadButton.disabled = false;
  }

  /** Called at each refresh of the page. */
  function follow(latest) {
    const isRetried = job?.ended_at && latest.ended_at !== job.ended_at;
    const hasGrown = job && mostRanks(latest) !== mostRanks(job);
    job = latest;
    if (!view || hasGrown || (isRetried && view.wanted)) return restart();
    if (isRetried && view.state === "done") view.state = "stopped";
    if (view.state === "stopped" || (view.state === "paused" && !box.isHeld)) read();
  }

  // A browser has only six connections to a server, so a tab that is out of sight gives its own up.
  addEventListener("visibilitychange", () => document.hidden && !view?.wanted && reading.abort(), {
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

function* linesOf(batch, reader, problems) {
  for (const chunk of batch) {
    if (chunk.problem) problems.add(chunk.problem);
    yield* chunk.end ? reader.end() : reader.read(chunk);
  }
}

const matches = (line, wanted) => line.isMark || plain(line.text).toLowerCase().includes(wanted);

function searchResult({ state, matches }) {
  if (matches >= MOST_LINES)
    return `Only the first ${number(MOST_LINES)} matching lines are shown.`;
  return state === "done" ? `${counted(matches, "matching line")}.` : "Searching…";
}

async function wholeOutput(batches) {
  const [reader, problems, parts] = [new LineReader(), new Set(), []];
  let [attempt, isWhole] = [1, false];
  for await (const batch of batches) {
    let text = "";
    for (const line of linesOf(batch, reader, problems)) {
      if (!line.isComplete) continue;
      if (line.attempt !== attempt) text += `${attemptHeading((attempt = line.attempt))}\n`;
      text += `[${line.rank}] ${line.text}\n`;
    }
    parts.push(new Blob([text]));
    isWhole ||= batch.some((chunk) => chunk.end);
  }
  if (!isWhole) throw new Error("the server stopped before the end");
  return new Blob([...parts, ...[...problems].map((problem) => `[gangline: ${problem}]\n`)]);
}

function save(name, blob) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
