// Signs in, shows the page that the URL names, and refreshes it periodically.
// A page is a function that returns its node and a `refresh` that is called every REFRESH_MS.

import { Refusal, ask, pause, secret } from "./api.js";
import { el, note, section } from "./dom.js";
import { hostPage } from "./host.js";
import { jobPage } from "./job.js";
import { overviewPage } from "./overview.js";

const REFRESH_MS = 2000;
const [main, trouble, user, leave] = ["main", "#trouble", "#user", "#leave"].map((selector) =>
  document.querySelector(selector),
);
let showing = new AbortController();

async function route() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("ticket")) {
    history.replaceState(null, "", location.pathname);
    try {
      secret.set(await ask("ui/passes", { method: "POST", bearer: place.get("ticket") }));
    } catch (error) {
      if (!secret.get()) return signIn(error.message);
    }
  }
  if (!secret.get()) return signIn("");
  const page = place.has("job")
    ? jobPage(Number(place.get("job")), signal)
    : place.has("host")
      ? hostPage(place.get("host"))
      : overviewPage();
  main.replaceChildren(page.node);
  await keepFresh(page, signal);
}

async function keepFresh(page, signal) {
  for (let first = true; !signal.aborted; first = false) {
    try {
      user.textContent ||= (await ask("v1/whoami")).user;
      leave.hidden = false;
      if (first || !document.hidden) await page.refresh();
      trouble.textContent = "";
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return signIn(error.message);
      trouble.textContent = error instanceof Refusal ? error.message : "cannot reach the server";
    }
    await pause(REFRESH_MS);
  }
}

function signIn(problem) {
  showing.abort();
  secret.clear();
  [trouble.textContent, user.textContent, leave.hidden] = [problem, "", true];
  const token = el("input", {
    type: "password",
    "aria-label": "Token",
    pattern: " *[!-~]+ *",
    required: "",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    secret.set(token.value.trim());
    route();
  };
  main.replaceChildren(
    section(
      "Sign in",
      note("Run `gangline ui`, or paste a token."),
      el("form", { onsubmit }, token, " ", el("button", {}, "Sign in")),
    ),
  );
}

leave.addEventListener("click", () => signIn(""));
addEventListener("hashchange", route);
route();
