// A real OpenID Connect provider on loopback. Arguments: its port, the client's secret and its return address.
// POST /control/MODE makes it behave in one of the ways that are listed in `modes`.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const { Provider } = await import(pathToFileURL(`${process.env.NODE_PATH}/oidc-provider/lib/index.js`));
const [port, secret, returnAddress] = process.argv.slice(2);
const ACCOUNTS = {
  dana: { name: "Dana Diaz", email_verified: true, groups: ["growth"] },
  eve: { name: "Eve Ng", email_verified: true, groups: ["/eng/search", "staff"] },
  ada: { name: "Ada Okafor", email_verified: true, groups: ["admins"] },
  stranger: { email_verified: true },
  unverified: { name: "Not Ada", email: "invited@shop.example", email_verified: false },
};
const newKey = () => ({
  ...generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" }),
  kid: randomUUID(),
});
let key, provider, answer, mode;

function rotate() {
  key = newKey();
  provider = new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: "alphaledger", client_secret: secret, redirect_uris: [returnAddress] }],
    jwks: { keys: [key] },
    cookies: { keys: [randomUUID()] },
    pkce: { required: () => true },
    claims: { email: ["email", "email_verified"], profile: ["name", "groups"] },
    // Its own pages load fonts from another host.
    features: { devInteractions: { enabled: false }, rpInitiatedLogout: { enabled: false } },
    renderError: (context, details) => (context.body = details),
    findAccount: (_, id) => ({
      accountId: id,
      claims: () => ({ sub: id, email: `${id}@shop.example`, ...ACCOUNTS[id] }),
    }),
  });
  answer = provider.callback();
}

async function interact(request, response, url) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = url.searchParams.get("account");
  if (accountId === null) {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form><input name="account" aria-label="Account"><button>Continue</button></form>');
  }
  if (!(accountId in ACCOUNTS)) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const modes = { usual() {}, down() {}, "wrong-keys"() {}, rotated: rotate };
rotate();
createServer((request, response) => {
  const url = new URL(request.url, "http://127.0.0.1");
  if (url.pathname.startsWith("/control/")) {
    modes[(mode = url.pathname.split("/")[2])]();
    return response.end();
  }
  if (mode === "down") return request.socket.destroy();
  if (mode === "wrong-keys" && url.pathname === "/jwks") {
    const { kty, n, e } = newKey();
    return response.end(JSON.stringify({ keys: [{ kty, n, e, kid: key.kid }] }));
  }
  return url.pathname.startsWith("/interaction/") ? interact(request, response, url) : answer(request, response);
}).listen(port, "127.0.0.1", () => console.log("listening"));
