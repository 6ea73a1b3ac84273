// A list of jobs under its filters, which are kept in the address.

import { address, changedAddress, remember } from "./address.js";
import { el } from "./dom.js";
import { jobList } from "./job_list.js";
import { labelled } from "./parts.js";

const STATES = {
  "": "any",
  pending: "pending",
  launched: "starting or running",
  ended: "ended",
  succeeded: "succeeded",
  failed: "failed",
  cancelled: "cancelled",
};
const TYPING_MS = 200;

/** With `sweep`, it searches that sweep's members. */
export function jobSearch({ sweep, onChange, pageSignal }) {
  const options = Object.entries(STATES).map(([value, text]) => el("option", { value }, text));
  const fields = {
    text: ["Name or id", el("input", { type: "search", maxlength: 200 })],
    state: ["State", el("select", {}, options)],
    ...(!sweep && {
      user: ["User", el("input", { type: "search", autocapitalize: "none" })],
      from: ["Submitted from", el("input", { type: "date" })],
      to: ["Submitted to", el("input", { type: "date" })],
    }),
  };
  // A field takes no value that it could not have, so a mistyped address only filters less.
  for (const [name, [, field]] of Object.entries(fields)) field.value = address().get(name) ?? "";
  const value = (name) => fields[name]?.[1].value.trim();
  const query = () => ({
    sweep,
    text: value("text"),
    state: value("state"),
    user: value("user"),
    since: startOfDay(value("from"), 0),
    before: startOfDay(value("to"), 1),
    page: pageNumber(),
  });
  const list = jobList({
    id: "found",
    query,
    whenEmpty: "No job matches.",
    footer: pager,
    pageSignal,
  });

  let typing;
  function oninput() {
    remember({
      ...Object.fromEntries(Object.keys(fields).map((name) => [name, value(name)])),
      page: "",
    });
    onChange?.();
    clearTimeout(typing);
    typing = setTimeout(list.refreshNow, TYPING_MS);
  }

  const labels = Object.values(fields).map(([text, field]) => labelled(text, field));
  const filters = el("search", { class: "fields", oninput }, labels);
  return { node: el("div", {}, filters, list.node), refresh: list.refresh };
}

function pageNumber() {
  const text = address().get("page") ?? "";
  return /^[1-9]\d{0,5}$/.test(text) ? Number(text) : 1;
}

function startOfDay(date, daysLater) {
  if (!date) return null;
  const [year, month, day] = date.split("-").map(Number);
  return new Date(year, month - 1, day + daysLater) / 1000;
}

function pager(hasMore) {
  const page = pageNumber();
  function turn(text, step) {
    const target = () => changedAddress({ page: pageNumber() + step > 1 && pageNumber() + step });
    // The filters may have changed since the link was drawn.
    const onclick = (event) => (event.currentTarget.href = target());
    return el("a", { href: target(), "data-key": text, onclick }, text);
  }

  return (
    (page > 1 || hasMore) &&
    el(
      "nav",
      { class: "pager", "aria-label": "Pages of jobs" },
      page > 1 && turn("Previous", -1),
      el("span", { class: "quiet" }, `Page ${page}`),
      hasMore && turn("Next", 1),
    )
  );
}
