// The servers of the tests' own small internet. Each notes what it sees in the file `seen`.
"use strict";
const { spawn } = require("child_process");
const crypto = require("crypto");
const dgram = require("dgram");
const fs = require("fs");
const http = require("http");
const http2 = require("http2");
const https = require("https");
const net = require("net");
const tls = require("tls");
const { Readable, pipeline } = require("stream");

const HERE = "192.0.2.7";
const ELSEWHERE = { "loopback.test": "127.0.0.1", "own.test": "192.0.2.1", "link.test": "169.254.7.7" };
const TOKEN = fs.readFileSync("token", "utf8");
const keys = (name) => ({ key: fs.readFileSync("key.pem"), cert: fs.readFileSync(name) });
const see = (line) => fs.appendFileSync("seen", line + "\n");
const basic = (login) => "Basic " + Buffer.from(login).toString("base64");
const ignore = () => {};

// As `reach.py` expects it: numbered mebibytes.
function bulk(mebibytes) {
  const block = fs.readFileSync("block");
  return Readable.from((function* () {
    for (let n = 0; n < mebibytes; n++) yield* [Buffer.from(String(n).padStart(8, "0")), block];
  })(), { objectMode: false });
}

function git(request, response, url) {
  if (request.url.includes("git-receive-pack") && request.headers.authorization !== basic(`me:${TOKEN}`)) {
    return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
  }
  const backend = spawn("git", ["http-backend"], { env: {
    PATH: process.env.PATH, GIT_PROJECT_ROOT: process.cwd(), GIT_HTTP_EXPORT_ALL: "1", REMOTE_USER: "me",
    PATH_INFO: url.pathname, QUERY_STRING: url.search.slice(1), REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers["content-type"] ?? "", GIT_PROTOCOL: request.headers["git-protocol"] ?? "",
  } });
  const parts = [];
  pipeline(request, backend.stdin, ignore);
  backend.stdout.on("data", (part) => parts.push(part)).on("end", () => {
    const answer = Buffer.concat(parts), end = answer.indexOf("\r\n\r\n");
    const headers = answer.subarray(0, end).toString().split("\r\n").map((line) => line.split(": "));
    response.writeHead(200, Object.fromEntries(headers)).end(answer.subarray(end + 4));
  });
}

let waiting;
function web(request, response) {
  const url = new URL(request.url, "http://any"), { headers } = request;
  see(`HTTP/${request.httpVersion} ${request.method} ${headers.host ?? headers[":authority"]} ${request.url} ${headers.authorization ?? "-"}`);
  if (url.pathname.startsWith("/repo.git")) return git(request, response, url);
  switch (url.pathname) {
    case "/headers":
      return response.writeHead(200, { "x-echo": headers.authorization ?? "", "x-tracker": "1" }).end(JSON.stringify(headers));
    case "/body":
      return request.pipe(response);
    case "/bulk":
      return pipeline(bulk(1024), response, ignore);
    case "/closing":
      return response.end("hello\n", () => setTimeout(() => request.socket.destroy(), 20));
    case "/dying":
      return request.once("data", () => request.stream.session.destroy());
    case "/events":
      waiting = response;
      return response.write("first\n");
    case "/release":
      waiting.end("second\n");
      return response.end();
    case "/trailers":
      response.addTrailers({ "grpc-status": "0" });
      return response.end("hello\n");
  }
  const file = `files${url.pathname}${url.pathname.endsWith("/") ? "index.html" : ""}`;
  if (!fs.existsSync(file)) return response.writeHead(404).end();
  response.writeHead(200, file.endsWith(".html") ? { "content-type": "text/html" } : {}).end(fs.readFileSync(file));
}

function upgrade(request, socket) {
  see(`upgrade ${request.headers.upgrade}`);
  socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
  pipeline(socket, socket, ignore);
}

// A company's proxy. It knows every name, and wants a login unless it is given none to ask for.
// Like Squid with its stock rules, a strict one tunnels to port 443 alone.
function proxy({ login, strict, secure } = {}) {
  const admits = (request) => {
    see(`proxy ${request.method} ${request.url}`);
    return !login || request.headers["proxy-authorization"] === basic(login);
  };
  return (secure ? https : http).createServer(secure ?? {}, (request, response) => admits(request) ? web(request, response) : response.writeHead(407).end())
    .on("connect", (request, socket) => {
      if (!admits(request)) return socket.end("HTTP/1.1 407 Who are you\r\n\r\n");
      if (strict && !request.url.endsWith(":443")) return socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
      join(socket, request.url.split(":")[1], "HTTP/1.1 200 OK\r\n\r\n");
    });
}

function join(socket, port, greeting) {
  const server = net.connect({ host: HERE, port, allowHalfOpen: true }, () => {
    socket.write(greeting);
    socket.pipe(server).pipe(socket);
  });
  server.on("error", ignore);
}

function socks(socket) {
  const next = () => new Promise((resolve) => socket.once("data", resolve));
  (async () => {
    if ((await next()).subarray(2).includes(2)) {
      socket.write(Buffer.from([5, 2]));
      socket.write(Buffer.from([1, (await next()).equals(Buffer.from("\x01\x02me\x04p@ss")) ? 0 : 1]));
    } else socket.write(Buffer.from([5, 0]));
    const request = await next(), port = request.readUInt16BE(request.length - 2);
    see(`socks ${request.subarray(5, -2)}:${port}`);
    join(socket, port, Buffer.from([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]));
  })();
}

const raw = (serve) => net.createServer({ allowHalfOpen: true }, serve);
const greet = (socket) => { socket.write("220 ready\n"); pipeline(socket, socket, ignore); };
const named = (options) => ({ ...options, SNICallback: (name, done) => { see(`hello ${name}`); done(); } });
const servers = {
  7: raw((socket) => pipeline(socket, socket, ignore)),
  22: net.createServer({ pauseOnConnect: true }, (socket) => {
    spawn("sh", ["-c", 'exec "$(command -v sshd)" -i -f sshd_config'], { stdio: [socket, socket, "inherit"] }).on("exit", () => socket.destroy());
  }),
  25: raw(greet),
  53: raw((socket) => socket.once("data", (query) => {
    const reply = resolve(query.subarray(2), Infinity);
    socket.end(Buffer.from([reply.length >> 8, reply.length, ...reply]));
  })),
  80: http.createServer({ maxHeaderSize: 1 << 20 }, web).on("upgrade", upgrade),
  81: http2.createServer(web),
  443: http2.createSecureServer(named({ ...keys("cert.pem"), allowHTTP1: true }), web),
  444: https.createServer(keys("stranger.pem"), web),
  993: tls.createServer(keys("cert.pem"), greet),
  1080: raw(socks),
  3128: proxy({ login: "me:p@ss" }),
  3129: proxy(),
  3130: proxy({ strict: true }),
  3131: proxy({ login: "me:p@ss", secure: keys("cert.pem") }),
  3132: proxy({ secure: keys("stranger.pem") }),
  8443: https.createServer(keys("cert.pem"), web).on("upgrade", upgrade),
  // Answers only once the client has closed its half.
  9000: raw((socket) => socket.resume().on("end", () => pipeline(bulk(1024), socket, ignore))),
  9001: raw((socket) => {
    const hash = crypto.createHash("sha256");
    socket.on("data", (part) => hash.update(part)).on("end", () => see(`received ${hash.digest("hex")}`));
  }),
  9002: raw((socket) => socket.once("data", () => socket.write("part", () => socket.resetAndDestroy()))),
};

// A name under `long` has a TXT record that fits no datagram.
function resolve(query, most) {
  const labels = [];
  let at = 12;
  for (; query[at]; at += query[at] + 1) labels.push(query.subarray(at + 1, at + 1 + query[at]));
  const name = labels.join("."), known = name.endsWith(".test"), kind = query.readUInt16BE(at + 1);
  see(`dns ${name}`);
  const counted = (text) => [text.length, ...Buffer.from(text)];
  const data = known && {
    1: (ELSEWHERE[name] ?? HERE).split("."),
    16: (name.startsWith("long.") ? Array(4).fill("x".repeat(250)) : ["some text"]).flatMap(counted),
    33: [0, 1, 0, 2, 0, 80, ...["b", "test", ""].flatMap(counted)],
  }[kind];
  const cut = data && data.length > most;
  const record = data && !cut ? [0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 0, data.length >> 8, data.length, ...data] : [];
  const head = [query[0], query[1], cut ? 0x83 : 0x81, known ? 0x80 : 0x83, 0, 1, 0, record.length ? 1 : 0, 0, 0, 0, 0];
  return Buffer.from([...head, ...query.subarray(12, at + 5), ...record]);
}

const dns = dgram.createSocket("udp4").on("message", (query, from) => dns.send(resolve(query, 400), from.port, from.address));

const listening = Object.entries(servers).map(([port, server]) => new Promise((resolve) => {
  server.on("connection", (socket) => { see(`connection ${port}`); socket.on("error", ignore); });
  server.listen({ port, backlog: 2048 }, resolve);
}));
Promise.all([...listening, new Promise((resolve) => dns.bind(53, HERE, resolve))]).then(() => console.log("ready"));
process.stdin.resume().on("end", () => process.exit());
