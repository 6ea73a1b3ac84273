// Numbers and times as text. Times are in the browser's time zone.

const two = (number) => String(number).padStart(2, "0");

/** As 2026-03-14 15:09:26. */
export function clock(seconds) {
  const at = new Date(seconds * 1000);
  const day = [at.getFullYear(), at.getMonth() + 1, at.getDate()].map(two).join("-");
  return `${day} ${[at.getHours(), at.getMinutes(), at.getSeconds()].map(two).join(":")}`;
}

export const minute = (seconds) => clock(seconds).slice(0, -3);

/** In its two largest units, as 3m20s or 2d4h. */
export function duration(seconds) {
  const whole = Math.round(seconds);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([count]) => count > 0);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([count]) => count);
  return shown.map((part) => part.join("")).join("");
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mebibytes = (count) => size(count * 2 ** 20);
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** The server's messages begin in lower case. */
export const sentence = (text) =>
  text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

/** As a shell would need it. */
export const shellWords = (words) =>
  words
    .map((word) => (/^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`))
    .join(" ");
