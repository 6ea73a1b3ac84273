// Requests to the server. The token, or the browser session's secret, is kept for this tab only,
// and never in a cookie.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const secret = {
  get: () => sessionStorage.getItem("secret"),
  set: (value) => sessionStorage.setItem("secret", value),
  clear: () => sessionStorage.removeItem("secret"),
};

async function open(path, { bearer = secret.get(), ...options } = {}) {
  const response = await fetch(path, {
    ...options,
    headers: { Authorization: `Bearer ${bearer}` },
  });
  if (!response.ok) {
    const body = await response.json().catch(() => ({}));
    throw new Refusal(response.status, body.error ?? response.statusText);
  }
  return response;
}

export async function ask(path, options) {
  return (await open(path, options)).json();
}

/** Yields the JSON lines of a streamed response, in the batches in which they arrive. */
export async function* stream(path, signal) {
  const reader = (await open(path, { signal })).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
