// Single sign-on. The session that it gives is kept and sent like any token, so there is no cookie to abuse.

import { ApiError, request } from "./api.js";
import { access, signIn } from "./session.js";

// Only this tab can read it, so a link from elsewhere can't finish a sign-in here.
const PENDING = "alphaledger.sign-in";
const ask = async (path, options) => (await request(path, { ...options, anonymous: true })).data;

export const hasSignOn = async (signal) => (await ask("sign-in", { signal })).enabled;

/** Leaves for the provider's page. */
export async function startSignOn() {
  const { url, verifier } = await ask("sign-in", { method: "POST" });
  sessionStorage.setItem(PENDING, JSON.stringify({ verifier, page: location.hash }));
  location.assign(url);
}

/** Whether the provider has just sent the browser back. */
export const isReturning = () => new URLSearchParams(location.search).has("state");

/** Exchanges the provider's code for a session, and goes back to the page that was asked for. */
export async function finishSignOn() {
  const { code = "", state, error } = Object.fromEntries(new URLSearchParams(location.search));
  const { verifier = "", page = "" } = JSON.parse(sessionStorage.getItem(PENDING)) ?? {};
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", location.pathname + page);
  if (error && verifier) throw new ApiError(401, `the provider did not sign you in (${error})`);
  signIn((await ask("session", { body: { code, state, verifier } })).token, true);
}

/** Ends the session on the server too. A token that somebody pasted in is left as it is. */
export async function endSession() {
  if (access()?.person === false) return;
  await request("session", { method: "DELETE" }).catch((error) => {
    if (error.passing) throw error;
  });
}
