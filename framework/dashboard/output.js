// The last lines of a job's output, followed live.

import { Refusal, stream } from "./api.js";
import { el, note } from "./dom.js";

const MOST_LINES = 2000;
const MOST_PROBLEMS = 10;
const CUT = "[gangline: output cut here: only its start and end are kept]";
const LONGEST_LINE = 4000;
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function outputView(id, pageSignal) {
  const [text, remark] = [el("pre", { tabindex: 0 }), note("")];
  const picker = (label) =>
    el("input", {
      type: "number",
      min: 0,
      placeholder: "all",
      "aria-label": label,
      oninput: start,
    });
  const [rank, attempt] = [picker("Rank"), picker("Attempt")];
  let reading = new AbortController();
  let broken = true;
  let ended = false;

  async function start() {
    reading.abort();
    reading = new AbortController();
    broken = false;
    const signal = AbortSignal.any([pageSignal, reading.signal]);
    const query = new URLSearchParams({ follow: true });
    if (rank.value) query.set("rank", rank.value);
    if (attempt.value) query.set("attempt", attempt.value);
    const lines = new Lines();
    const problems = [];
    let whole = false;
    text.textContent = remark.textContent = "";
    try {
      for await (const chunks of stream(`v1/jobs/${id}/logs?${query}`, signal)) {
        for (const chunk of chunks) {
          whole ||= chunk.end;
          if (chunk.problem) {
            problems.push(chunk.problem);
            remark.textContent = problems.slice(-MOST_PROBLEMS).join(". ");
          }
          if (chunk.data) lines.take(chunk);
        }
        if (chunks.length) show(lines);
      }
    } catch (error) {
      if (signal.aborted) return;
      remark.textContent = error.message;
      whole = error instanceof Refusal && error.status < 500;
    }
    broken = !whole;
  }

  function show(lines) {
    const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 20;
    text.textContent = lines.text();
    if (atEnd) text.scrollTop = text.scrollHeight;
  }

  /** Restarts the stream if it broke, or if a job that had ended is retried. */
  function follow(job) {
    if (broken || (ended && !job.ended_at)) start();
    ended = Boolean(job.ended_at);
  }

  const pickers = el(
    "p",
    {},
    el("label", {}, "Rank ", rank),
    " ",
    el("label", {}, "Attempt ", attempt),
  );
  return { node: el("div", {}, pickers, text, remark), follow };
}

class Lines {
  #lines = [];
  #ranks = new Map();
  #attempt = 1;

  take({ attempt, rank, offset, data }) {
    if (attempt !== this.#attempt) {
      this.#lines.push({ prefix: "", text: `── attempt ${(this.#attempt = attempt)} ──` });
      for (const state of this.#ranks.values()) state.open = null;
    }
    const key = `${attempt}.${rank}`; // An earlier attempt goes on if its lost host returns.
    if (!this.#ranks.has(key)) this.#ranks.set(key, { decoder: new TextDecoder(), offset: 0 });
    const [state, prefix, binary] = [this.#ranks.get(key), `[${rank}] `, atob(data)];
    if (offset > state.offset) {
      this.#lines.push({ prefix, text: CUT });
      state.open = null;
    }
    state.offset = offset + binary.length;
    const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
    const parts = state.decoder.decode(bytes, { stream: true }).split("\n");
    parts.forEach((part, place) => {
      const complete = place < parts.length - 1;
      if (!state.open && (part || complete)) this.#lines.push((state.open = { prefix, text: "" }));
      if (state.open) state.open.text = (state.open.text + part).slice(-LONGEST_LINE);
      if (complete) state.open = null;
    });
    this.#lines = this.#lines.slice(-MOST_LINES);
  }

  /** A progress bar redraws its line after each \r, and only the last drawing shows. */
  text() {
    const last = (text) => text.replace(COLOUR_CODES, "").split("\r").findLast(Boolean) ?? "";
    return this.#lines.map(({ prefix, text }) => prefix + last(text)).join("\n");
  }
}
