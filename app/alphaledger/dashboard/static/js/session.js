// Where the token or session is kept, and what it may do.
//
// It is sent in a header and never as a cookie, so another site can't make the browser write with it.

// Services below different prefixes of one host share the browser's storage, and each has its own tokens.
const KEY = `alphaledger.token${new URL(".", location).pathname.slice(0, -1)}`;
const SCOPES = ["read", "write", "admin"];
const tabs = new BroadcastChannel(KEY);
let known = {};

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/** What `GET /me` said of the token, once it has. */
export const access = () => (known.secret === token() ? known.access : undefined);
export const learn = (secret, found) => (known = { secret, access: found });
export const may = (scope) => SCOPES.indexOf(access()?.scope) >= SCOPES.indexOf(scope);
/** Tokens, webhooks and events belong to every ledger, so a token that is tied to some can't reach them. */
export const mayEverywhere = (scope) => may(scope) && access().ledgers === null;

/** Under review, a person changes only their own and their teams' experiments. The server has the last word. */
export function mayChange({ review, owner, team }) {
  if (!may("write")) return false;
  const { person, name, teams } = access();
  return !review || !person || may("admin") || owner?.toLowerCase() === name.toLowerCase() || teams.includes(team);
}

/** For as long as a tab of the dashboard is open, or on this device if its owner asks. */
export function signIn(secret, remember) {
  sessionStorage.removeItem(KEY);
  (remember ? localStorage : sessionStorage).setItem(KEY, secret);
}

/** In every tab that has this token. */
export function signOut(secret = token()) {
  forget(secret);
  tabs.postMessage({ forget: secret });
}

function forget(secret) {
  for (const store of [sessionStorage, localStorage])
    if (store.getItem(KEY) === secret) store.removeItem(KEY);
}

/** A new tab has storage of its own, so it asks the others for their token. `changed` hears of any change. */
export function followOtherTabs(changed) {
  tabs.onmessage = ({ data }) => {
    const before = token();
    if (data.ask && before) tabs.postMessage({ offer: before });
    if (data.offer && !before) signIn(data.offer, false);
    if (data.forget) forget(data.forget);
    if (token() !== before) changed();
  };
  window.addEventListener("storage", (event) => (event.key === KEY || event.key === null) && changed());
  if (!token()) tabs.postMessage({ ask: true });
}
