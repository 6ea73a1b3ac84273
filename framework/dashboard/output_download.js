// Saves a job's output as a file, with the prefixes and marks that the page shows.

import { el } from "./dom.js";
import { LineReader, attemptHeading } from "./output_lines.js";

export async function download(name, batches) {
  const [reader, problems, parts] = [new LineReader(), new Set(), []];
  let [attempt, isWhole] = [1, false];
  for await (const batch of batches) {
    let text = "";
    for (const line of reader.readBatch(batch, problems)) {
      if (!line.isComplete) continue;
      if (line.attempt !== attempt) text += `${attemptHeading(line.attempt)}\n`;
      attempt = line.attempt;
      text += `[${line.rank}] ${line.text}\n`;
    }
    parts.push(new Blob([text]));
    isWhole ||= batch.some((chunk) => chunk.end);
  }
  if (!isWhole) throw new Error("the server stopped before the end");
  const marks = [...problems].map((problem) => `[gangline: ${problem}]\n`);
  const href = URL.createObjectURL(new Blob([...parts, ...marks]));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
