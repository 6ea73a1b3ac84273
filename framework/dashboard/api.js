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

export async function ask(path, { patienceMs = PATIENCE_MS, signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(patienceMs), signal].filter(Boolean);
  const response = await open(path, { ...options, signal: AbortSignal.any(signals) });
  return response.json().catch(unanswered);
}

/**
 * Each call of the result aborts the call before it, and so does leaving the page. An old answer is
 * then never drawn over a new one, nor left holding one of the browser's six connections.
 */
export function latestOnly(pageSignal, work) {
  let latest;
  return async () => {
    latest?.abort();
    latest = new AbortController();
    const signal = AbortSignal.any([pageSignal, latest.signal]);
    try {
      await work(signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
}

/** Yields the JSON lines of a streamed response, in the batches in which they arrive. */
export async function* stream(path, signal) {
  const connection = new AbortController();

  /** The server sends empty lines while it has nothing to say, so silence means a dead connection. */
  async function inTime(promise) {
    const timer = setTimeout(() => connection.abort(), PATIENCE_MS);
    return promise.finally(() => clearTimeout(timer));
  }

  try {
    const response = await inTime(
      open(path, { signal: AbortSignal.any([signal, connection.signal]) }),
    );
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    while (true) {
      const { done, value } = await inTime(reader.read()).catch(unanswered);
      if (done) return;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      yield lines.filter(Boolean).map((line) => JSON.parse(line));
    }
  } finally {
    connection.abort();
  }
}
