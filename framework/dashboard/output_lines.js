// Turns the chunks of a job's output into lines, and marks where some are missing.

export const CUT = "[gangline: output cut here: only its start and end are kept]";
export const SKIPPED = "[gangline: earlier lines are not shown]";
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/**
 * A line is `{ attempt, rank, text, isMark, isComplete }`. An incomplete one is yielded again, as
 * the same object, when more of it arrives.
 *
 * It ignores bytes that it has already had, so a stream that broke can simply be read again.
 */
export class LineReader {
  #sources = new Map();
  #latestAttempt = 1;

  *read({ attempt, rank, offset, data, skipped }) {
    const source = this.#sourceOf(attempt, rank);
    if (skipped) source.skippedTo = offset;
    const binary = atob(data).slice(Math.max(0, source.offset - offset));
    if (!binary) return;
    if (attempt > this.#latestAttempt) yield* this.end();
    this.#latestAttempt = Math.max(attempt, this.#latestAttempt);
    if (offset > source.offset) {
      yield* this.#finish(source);
      const text = offset === source.skippedTo ? SKIPPED : CUT;
      yield { attempt, rank, text, isMark: true, isComplete: true };
    }
    source.offset = Math.max(source.offset, offset) + binary.length;
    const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
    const parts = source.decoder.decode(bytes, { stream: true }).split("\n");
    for (const [place, part] of parts.entries()) {
      const isComplete = place < parts.length - 1;
      if (!part && !isComplete) return;
      const line = source.open ?? { attempt, rank, text: "" };
      source.open = isComplete ? null : line;
      yield Object.assign(line, { text: line.text + part, isComplete });
    }
  }

  /** Yields the lines of a batch of chunks. Their problems are added to the set. */
  *readBatch(chunks, problems) {
    for (const chunk of chunks) {
      if (chunk.problem) problems.add(chunk.problem);
      yield* chunk.end ? this.end() : this.read(chunk);
    }
  }

  /** Completes the lines that ended without a newline. */
  *end() {
    for (const source of this.#sources.values()) yield* this.#finish(source);
  }

  *#finish(source) {
    if (source.open) yield Object.assign(source.open, { isComplete: true });
    Object.assign(source, { open: null, decoder: new TextDecoder() });
  }

  #sourceOf(attempt, rank) {
    const key = `${attempt}.${rank}`; // An earlier attempt goes on if its lost host returns.
    if (!this.#sources.has(key)) this.#sources.set(key, { decoder: new TextDecoder(), offset: 0 });
    return this.#sources.get(key);
  }
}

/** Drops what a progress bar has drawn over, since each \r starts its line again. */
export function lastDrawing(text) {
  let end = text.length;
  while (text[end - 1] === "\r") end--;
  return text.slice(end && text.lastIndexOf("\r", end - 1) + 1);
}

export const plain = (text) => text.replace(COLOUR_CODES, "").replaceAll("\r", "");

export const attemptHeading = (attempt) => `── attempt ${attempt} ──`;
