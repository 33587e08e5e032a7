// The API's docs page. "Try it out" uses the token that the dashboard is signed in with.

import { token } from "./session.js";

// The API is beside this page, even below a proxy that does not name its prefix.
const servers = [{ url: new URL(".", location).href.slice(0, -1) }];
const ui = window.SwaggerUIBundle({
  spec: { ...(await (await fetch("openapi.json")).json()), servers },
  dom_id: "#docs",
  deepLinking: true,
  validatorUrl: null, // The default sends the document's address to swagger.io.
  onComplete: () => token() && ui.preauthorizeApiKey("token", token()),
});
