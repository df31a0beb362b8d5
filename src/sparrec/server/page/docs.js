// Starts Swagger UI with the key of the tab, as examples from the catalogue take one.

import { flawOf, keepKey, keptKey, keyHeader } from "./key.js";

const SCHEME = "key";

// Another key means other examples.
function startOver(key) {
  keepKey(flawOf(key) ? "" : key);
  location.reload();
}

const followKey = () => ({
  statePlugins: {
    auth: {
      wrapActions: {
        authorize: (authorize) => (given) => {
          const key = given[SCHEME].value?.trim() ?? "";
          return key === keptKey() ? authorize({ [SCHEME]: { ...given[SCHEME], value: key } }) : startOver(key);
        },
        logout: () => () => startOver(""),
      },
    },
  },
});

// Only the browser knows the prefix that a proxy has put before the routes.
async function specification() {
  const response = await fetch("openapi.json", { headers: keyHeader() });
  if (!response.ok) throw new Error();
  return { spec: { ...(await response.json()), servers: [{ url: new URL(".", location).href.slice(0, -1) }] } };
}

const ui = SwaggerUIBundle({
  ...(await specification().catch(() => ({ url: "openapi.json" }))), // then Swagger UI tries, and says what fails
  dom_id: "#swagger-ui",
  deepLinking: true,
  defaultModelsExpandDepth: 0, // open, the list of schemas holds up the page for seconds
  validatorUrl: null,
  plugins: [followKey],
  onComplete: () => keptKey() && ui.preauthorizeApiKey(SCHEME, keptKey()),
});
