// Logs in over TLS on a channel of its own.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import rhea from "rhea";

const url = new URL(process.env.KEELQ_URL);
const connection = rhea.connect({
  host: url.hostname,
  port: url.port,
  hostname: "BILLING.SVRCONN",
  transport: "tls",
  ca: readFileSync(`${process.env.CERTIFICATES}/server.pem`),
  username: "ada",
  password: process.env.PASSWORD,
  reconnect: false,
});
await once(connection.open_sender("APP.Q"), "sendable");
console.log("open");
connection.close();
