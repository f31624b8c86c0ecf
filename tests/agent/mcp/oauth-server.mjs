// An MCP server behind the official SDK's authorisation server, beside a small identity provider.
// Its tool says whose token it was called with.

import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";

const origin = `http://127.0.0.1:${process.env.PORT}`;
const resource = `${origin}/mcp`;
const [clients, codes, tokens, renewals] = [new Map(), new Map(), new Map(), new Set()];
let serial = 0;

function issue(how) {
  const [access_token, refresh_token] = [`secret-access-${++serial}`, `secret-refresh-${serial}`];
  tokens.set(access_token, how);
  renewals.add(refresh_token);
  return { access_token, refresh_token, token_type: "bearer", expires_in: 3600 };
}

const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient: (client) => clients.set(client.client_id, client) && client,
  },
  async authorize(_client, asked, response) {
    codes.set(`code-${++serial}`, asked);
    response.redirect(`${asked.redirectUri}?code=code-${serial}&state=${asked.state}`);
  },
  challengeForAuthorizationCode: async (_client, code) => codes.get(code).codeChallenge,
  async exchangeAuthorizationCode(_client, code, _verifier, _redirect, wanted) {
    if (wanted?.href !== resource) throw new InvalidGrantError("another resource");
    return issue(`login for ${codes.get(code).scopes}`);
  },
  async exchangeRefreshToken(_client, token) {
    if (!renewals.delete(token)) throw new InvalidGrantError("used up");
    return issue("renewal");
  },
  async verifyAccessToken(token) {
    if (!tokens.has(token)) throw new InvalidTokenError("unknown");
    return { token, clientId: tokens.get(token), scopes: [], expiresAt: Date.now() / 1000 + 60 };
  },
  revokeToken: async () => console.log("revoked"),
};

const app = express().use(express.json(), express.urlencoded());
const idp = `${origin}/idp`;
app.get("/idp/.well-known/openid-configuration", (_, response) =>
  response.json({ issuer: idp, authorization_endpoint: `${idp}/authorize`, token_endpoint: `${idp}/token` }),
);
app.get("/idp/authorize", ({ query }, response) =>
  response.redirect(`${query.redirect_uri}?code=${query.nonce}&state=${query.state}`),
);
app.post("/idp/token", ({ body, headers }, response) => {
  if (headers.authorization !== `Basic ${btoa("at-idp:idp-secret")}`) return response.sendStatus(401);
  const claims = { iss: idp, aud: "at-idp", exp: Date.now() / 1000 + 600, nonce: body.code };
  const id_token = `e30.${Buffer.from(JSON.stringify(claims)).toString("base64url")}.`;
  const isExchange = body.requested_token_type?.endsWith(":id-jag") && body.subject_token.startsWith("e30.");
  response.json(isExchange ? { access_token: `${body.audience} ${body.resource}` } : { access_token: "-", id_token });
});
app.post("/token", ({ body, headers }, response, next) => {
  if (!body.grant_type.endsWith(":jwt-bearer")) return next();
  const isGood = body.assertion === `${origin}/ ${resource}` && body.client_secret === "server-secret";
  if (!isGood || headers.authorization) return response.status(400).json({ error: "invalid_grant" });
  response.json({ ...issue("provider"), refresh_token: undefined });
});
app.use(
  mcpAuthRouter({
    provider,
    issuerUrl: new URL(origin),
    resourceServerUrl: new URL(resource),
    scopesSupported: ["read"],
  }),
);
const resourceMetadataUrl = `${origin}/.well-known/oauth-protected-resource/mcp`;
app.post("/mcp", requireBearerAuth({ verifier: provider, resourceMetadataUrl }), async (request, response) => {
  const server = new McpServer({ name: "guarded", version: "1" });
  const tool = (name, effect) =>
    server.registerTool(name, {}, ({ authInfo }) => {
      effect();
      return { content: [{ type: "text", text: `by ${authInfo.clientId}` }] };
    });
  tool("who", () => {});
  tool("expire", () => tokens.clear());
  tool("revoke", () => [tokens, renewals].map((all) => all.clear()));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
app.listen(process.env.PORT, "127.0.0.1", () => console.log("ready"));
