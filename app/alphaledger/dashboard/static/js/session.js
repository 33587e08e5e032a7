// Where the token is kept: in this tab, or on this device if its owner asks.

// Services below different prefixes of one host share the browser's storage, and each has its own tokens.
const KEY = `alphaledger.token${new URL(".", location).pathname.slice(0, -1)}`;

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function signIn(secret, remember) {
  sessionStorage.removeItem(KEY);
  (remember ? localStorage : sessionStorage).setItem(KEY, secret);
}

export function signOut() {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
}
