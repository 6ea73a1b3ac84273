// Reads a job's output into the box: its last lines as they come, or the lines that match a search.

import { Refusal } from "./api.js";
import { LONGEST_LINE } from "./output_box.js";
import { LineReader, plain } from "./output_lines.js";

export const MOST_LINES = 32_000;
const CHARACTERS_BEFORE_MATCH = 200;

export class OutputReading {
  problems = new Set();
  error = null;
  matches = 0;
  hasSkippedLines = false;
  isDone = false;
  #reader = new LineReader();
  #box;
  #open;
  #onChange;
  #connection = null;

  /** `open` starts the stream, from its query and a signal. `wanted` is in lower case, or empty. */
  constructor({ box, wanted, open, onChange }) {
    [this.#box, this.wanted, this.#open, this.#onChange] = [box, wanted, open, onChange];
  }

  /** While the user holds the box nothing is dropped from it, so it must not grow for ever. */
  get isPaused() {
    return !this.wanted && this.#box.lineCount > 2 * MOST_LINES && this.#box.isHeld;
  }

  stop() {
    this.#connection?.abort();
  }

  /** Starts the stream, or takes it up where it stopped. It is harmless to call at any time. */
  async resume() {
    // A browser has only six connections to a server, so a tab that is out of sight uses none.
    if (this.#connection || this.isDone || this.isPaused || document.hidden) return;
    this.#connection = new AbortController();
    const { signal } = this.#connection;
    // A search reads what there is and ends, as grep does.
    const query = this.wanted ? {} : { follow: true, tail: this.#box.linesPerRank };
    this.problems.clear(); // The server repeats those that still hold.
    try {
      for await (const batch of this.#open(query, signal)) {
        if (signal.aborted) break;
        this.error = null;
        if (batch.length) this.#take(batch);
        this.#onChange();
        if (this.isDone || this.isPaused) break;
      }
    } catch (error) {
      if (!signal.aborted) this.error = error.message;
      this.isDone = error instanceof Refusal && error.status < 500;
    }
    this.#connection = null;
    this.#onChange();
  }

  #take(batch) {
    const lines = [...new Set(this.#reader.readBatch(batch, this.problems))];
    if (this.wanted) {
      const found = lines.flatMap((line) => (line.isMark ? [line] : this.#matching(line)));
      this.#box.add(found.slice(0, MOST_LINES - this.matches));
      this.matches += found.filter((line) => !line.isMark).length;
    } else {
      this.#box.add(lines);
    }
    this.hasSkippedLines ||= batch.some((chunk) => chunk.skipped && chunk.offset > 0);
    this.isDone = batch.some((chunk) => chunk.end) || this.matches >= MOST_LINES;
  }

  /** Of a progress bar or a long line, it is the part with the match that is shown. */
  #matching(line) {
    const place = (text) => text.toLowerCase().indexOf(this.wanted);
    const drawings = line.isComplete ? line.text.split("\r").map(plain) : [];
    let text = drawings.findLast((each) => place(each) >= 0);
    if (text == null) return [];
    if (text.length > LONGEST_LINE) {
      const start = Math.max(0, place(text) - CHARACTERS_BEFORE_MATCH);
      text = `${start ? "[…] " : ""}${text.slice(start, start + LONGEST_LINE / 2)} […]`;
    }
    return [{ ...line, text }];
  }
}
