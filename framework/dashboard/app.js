// Shows the page that the address names, and keeps it fresh.
//
// A page is a function that returns its `node`, and a `refresh` that is called every `refreshMs`.

import { address, addressOf } from "./address.js";
import { NoAnswer, Refusal, ask, secret } from "./api.js";
import { clusterPage } from "./cluster_page.js";
import { draw, el } from "./dom.js";
import { clock, sentence } from "./format.js";
import { hostPage } from "./host_page.js";
import { jobPage } from "./job_page.js";
import { jobsPage } from "./jobs_page.js";
import { setTitle } from "./parts.js";
import { redeem, signInForm, signOut } from "./session.js";
import { usagePage } from "./usage_page.js";

const REFRESH_MS = 2000;
const STATUS_PATIENCE_MS = 5000;
const PAGES = { job: jobPage, host: hostPage, jobs: jobsPage, usage: usagePage };
const [main, nav, banner, userName, signOutButton] = [
  "main",
  "nav",
  "#banner",
  "#user",
  "#sign-out",
].map((selector) => document.querySelector(selector));

const problems = { signIn: [], server: [], page: [] };
const scrollByStep = new Map();
let showing = new AbortController();
let step, answeredAt;
/** Who the server last said is signed in, and with which secret. */
let viewer;

function report(kind, ...texts) {
  problems[kind] = texts.filter(Boolean);
  const all = new Set(Object.values(problems).flat());
  draw(banner, ...[...all].map((text) => el("p", {}, sentence(text))));
}

async function route() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const scrolled = enterStep();
  const ticket = address().get("ticket");
  report("page");
  report("signIn");
  if (ticket != null) {
    history.replaceState(history.state, "", "#cluster");
    await redeem(ticket).catch((error) => report("signIn", error.message));
    if (signal.aborted) return;
  }
  if (!secret.get()) return showSignIn(...problems.signIn);

  let isShown = false;
  function showOnceKnown() {
    if (isShown || signal.aborted || viewer?.secret !== secret.get()) return;
    isShown = true;
    drawHeader(viewer.user);
    showPage(scrolled, signal);
  }

  main.replaceChildren();
  showOnceKnown();
  repeat(signal, () => checkServer(signal).then(showOnceKnown));
}

/** Notes how far the page that is being left was scrolled. Returns the same of the new one. */
function enterStep() {
  scrollByStep.set(step, scrollY);
  step = history.state ?? Math.random();
  history.replaceState(step, "");
  return scrollByStep.get(step) ?? 0;
}

async function checkServer(signal) {
  const asked = secret.get();
  try {
    const status = await ask("ui/status", { patienceMs: STATUS_PATIENCE_MS, signal });
    answeredAt = Date.now() / 1000;
    report("server", ...status.problems);
    viewer = { user: status.user, admin: status.admin, secret: asked };
  } catch (error) {
    if (signal.aborted || secret.get() !== asked) return; // Another tab has changed the session.
    if (error.status === 401) return showSignIn(error.message);
    const age = answeredAt ? `; this page shows how things were at ${clock(answeredAt)}` : "";
    report("server", error.message + age);
  }
}

function showPage(scrolled, signal) {
  const name = Object.keys(PAGES).find((each) => address().has(each));
  const page = (PAGES[name] ?? clusterPage)({ viewer, signal });
  main.replaceChildren(page.node);
  main.focus({ preventScroll: true });
  let filled = false;
  repeat(signal, async () => {
    try {
      await page.refresh();
    } catch (error) {
      // `checkServer` tells of a silent server, and of a session that has ended.
      const isTold = error.status === 401 || (error instanceof NoAnswer && problems.server.length);
      if (!signal.aborted) report("page", !isTold && error.message);
      if (!(error instanceof Refusal || error instanceof NoAnswer)) reportError(error);
      return;
    }
    if (signal.aborted) return;
    report("page");
    if (!filled) scrollTo(0, scrolled);
    filled = true;
    return page.refreshMs;
  });
}

/** Calls `work` now, and then whenever the tab is in view. It may return how long to pause. */
async function repeat(signal, work) {
  while (!signal.aborted) {
    const pauseMs = (await work()) ?? REFRESH_MS;
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    if (document.hidden) {
      await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

function drawHeader(user) {
  userName.textContent = user ?? "";
  signOutButton.hidden = !user;
  const links = [
    ["Cluster", { cluster: "" }],
    ["Jobs", { jobs: "" }],
    ["Mine", { jobs: "", user }],
    ["Usage", { usage: "" }],
  ];
  const isShown = ([, place]) =>
    Object.entries(place).every(([name, value]) => address().get(name) === value);
  const current = links.findLast(isShown);
  const link = (each) =>
    el(
      "a",
      { href: addressOf(each[1]), "aria-current": each === current ? "page" : null },
      each[0],
    );
  draw(nav, user && links.map(link));
}

function showSignIn(problem) {
  showing.abort();
  secret.clear();
  setTitle("Sign in");
  drawHeader(null);
  report("server");
  report("page");
  report("signIn", problem);
  main.replaceChildren(signInForm((refusal) => (refusal ? report("signIn", refusal) : route())));
  main.querySelector("input").focus();
}

history.scrollRestoration = "manual";
signOutButton.addEventListener("click", async () => {
  showing.abort();
  showSignIn(await signOut());
});
addEventListener("storage", route); // Another tab has signed in or out.
addEventListener("hashchange", route);
route();
