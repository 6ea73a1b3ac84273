// Signing in and out. The page never keeps a token: it exchanges it for a browser session.

import { ask, secret } from "./api.js";
import { el } from "./dom.js";
import { note, section } from "./parts.js";

const SIGN_OUT_MS = 5000;

const endSession = (bearer) =>
  ask("ui/sign-out", { method: "POST", bearer, patienceMs: SIGN_OUT_MS });

export async function redeem(ticket) {
  const earlier = secret.get();
  secret.set(await ask("ui/sessions", { method: "POST", bearer: ticket }));
  // It may have ended already. Either way, this browser no longer has its secret.
  if (earlier) endSession(earlier).catch(() => {});
}

/** Returns a problem to show, if the server may still accept the session. */
export async function signOut() {
  try {
    await endSession(secret.get());
  } catch (error) {
    if (error.status !== 401) {
      return `this browser is signed out, but the session may last on the server: ${error.message}`;
    }
  } finally {
    secret.clear();
  }
}

/** `onDone` is given a problem to show, or nothing once the user is signed in. */
export function signInForm(onDone) {
  const token = el("input", {
    type: "password",
    autocomplete: "off",
    "aria-label": "Token",
    pattern: " *[!-~]+ *",
    required: "",
  });

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await redeem(await ask("ui/tickets", { method: "POST", bearer: token.value.trim() }));
    } catch (error) {
      return onDone(error.message);
    }
    onDone();
  }

  return section(
    "Sign in",
    note("Run ", el("code", {}, "gangline ui"), ", or paste a token."),
    el("form", { onsubmit }, token, " ", el("button", {}, "Sign in")),
  );
}
