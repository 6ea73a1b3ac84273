// The box that shows output. Lines are only added at its end, so a selection stays as it is.

import { el } from "./dom.js";
import { SKIPPED, attemptHeading, lastDrawing, plain } from "./output_lines.js";

export const LONGEST_LINE = 4000;

export class OutputBox {
  node = el("div", { class: "output", tabindex: 0, role: "region", "aria-label": "Output" });
  /** How many lines each rank may keep. The limit is by rank, so that none crowds another out. */
  linesPerRank = Infinity;
  hasDroppedLines = false;
  #rowOf = new WeakMap();
  #ranks = new Map();
  #attempt = 1;

  clear() {
    this.node.replaceChildren();
    this.#ranks.clear();
    [this.#attempt, this.hasDroppedLines] = [1, false];
  }

  /** Whether the user has scrolled back or selected text. Nothing is then dropped or scrolled. */
  get isHeld() {
    const { scrollHeight, scrollTop, clientHeight } = this.node;
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && selection.containsNode(this.node, true);
    return isSelected || scrollHeight - scrollTop - clientHeight > 20;
  }

  get lineCount() {
    return this.node.childElementCount;
  }

  add(lines) {
    const wasHeld = this.isHeld;
    for (const line of lines) this.#show(line);
    if (wasHeld) return;
    for (const [rank, kept] of this.#ranks) this.#trim(rank, kept);
    this.node.scrollTop = this.node.scrollHeight;
  }

  #show(line) {
    line.text = lastDrawing(line.text);
    if (line.text.length > LONGEST_LINE) line.text = `[…] ${line.text.slice(-LONGEST_LINE)}`;
    const text = `[${line.rank}] ${plain(line.text)}`;
    const shown = this.#rowOf.get(line)?.firstChild;
    if (shown) {
      if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
      else shown.data = text;
      return;
    }
    if (line.attempt !== this.#attempt) {
      this.#attempt = line.attempt;
      this.node.append(el("div", { class: "mark" }, attemptHeading(line.attempt)));
    }
    const row = this.node.appendChild(el("div", { class: line.isMark ? "mark" : null }, text));
    this.#rowOf.set(line, row);
    if (!this.#ranks.has(line.rank)) this.#ranks.set(line.rank, []);
    this.#ranks.get(line.rank).push(row);
  }

  /** The last row to go becomes the mark of the cut. */
  #trim(rank, rows) {
    for (const row of rows.splice(0, Math.max(0, rows.length - this.linesPerRank - 1))) {
      row.remove();
      this.hasDroppedLines = true;
    }
    if (rows.length > this.linesPerRank && rows[0].className !== "mark") {
      rows[0].className = "mark";
      rows[0].replaceChildren(`[${rank}] ${SKIPPED}`);
      this.hasDroppedLines = true;
    }
  }
}
