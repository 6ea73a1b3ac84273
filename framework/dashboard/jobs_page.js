// Every job, to search.

import { address } from "./address.js";
import { el } from "./dom.js";
import { jobSearch } from "./job_search.js";
import { setTitle } from "./parts.js";

export function jobsPage({ signal }) {
  function onChange() {
    const user = address().get("user");
    setTitle(user ? `Jobs of ${user}` : "Jobs");
  }

  onChange();
  const { node, refresh } = jobSearch({ onChange, pageSignal: signal });
  return { node: el("div", {}, el("h1", {}, "Jobs"), el("section", {}, node)), refresh };
}
