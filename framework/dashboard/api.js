// Requests to the server. All tabs share one browser session, whose secret is in local storage.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class NoAnswer extends Error {}

const PATIENCE_MS = 70_000; // The server itself gives up on its scheduler after 60 s.

export const secret = {
  get: () => localStorage.getItem("secret"),
  set: (value) => localStorage.setItem("secret", value),
  clear: () => localStorage.removeItem("secret"),
};

/** A path with a query, which leaves out the values that are null or empty. */
export function withQuery(path, values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return `${path}?${new URLSearchParams(given)}`;
}

function unanswered(cause) {
  throw new NoAnswer("the server does not answer", { cause });
}

async function open(path, { bearer = secret.get(), ...options }) {
  const headers = { Authorization: `Bearer ${bearer}` };
  const response = await fetch(path, { ...options, headers, cache: "no-store" }).catch(unanswered);
  if (!response.ok) {
    const body = await response.json().catch(() => ({})); // A proxy's error is not JSON.
    throw new Refusal(response.status, body.error ?? `the server answered ${response.status}`);
  }
  return response;
}

export async function ask(path, { patienceMs = PATIENCE_MS, ...options } = {}) {
  const response = await open(path, { signal: AbortSignal.timeout(patienceMs), ...options });
  return response.json().catch(unanswered);
}

/** Yields the JSON lines of a streamed response, in the batches in which they arrive. */
export async function* stream(path, signal) {
  const reader = (await open(path, { signal })).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let read; !(read = await reader.read().catch(unanswered)).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}
