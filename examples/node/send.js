// Sends each argument to the queue GREETINGS: node send.js hello world
import { connect } from "./connect.js";

const bodies = process.argv.length > 2 ? process.argv.slice(2) : ["hello"];
const connection = connect();
const sender = connection.open_sender("GREETINGS");
let sent = 0;
let settled = 0;

sender.on("sendable", () => {
  while (sent < bodies.length && sender.sendable()) {
    sender.send({ durable: true, body: bodies[sent++] });
  }
});

// keelq accepts a durable message once it is on disk.
sender.on("accepted", () => console.log("stored"));

sender.on("rejected", ({ delivery }) => {
  console.error(`refused: ${delivery?.remote_state?.error?.description}`);
  process.exitCode = 1;
});

sender.on("settled", () => {
  if (++settled === bodies.length) connection.close();
});
