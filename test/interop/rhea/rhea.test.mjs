import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { on, once } from "node:events";
import test from "node:test";
import rhea from "rhea";

const url = new URL(process.env.KEELQ_URL);

function connect(t, options = {}) {
  const connection = rhea
    .create_container()
    .connect({ host: url.hostname, port: url.port, reconnect: false, ...options });
  t.after(() => connection.close());
  return connection;
}

async function send(connection, address, ...messages) {
  const sender = connection.open_sender(address);
  await once(sender, "sendable");
  for (const message of messages) {
    sender.send(message);
    await once(sender, "accepted");
  }
}

async function receive(receiver, count) {
  const messages = [];
  for await (const [{ message }] of on(receiver, "message")) {
    if (messages.push(message) === count) return messages;
  }
}

const bodies = (messages) => messages.map((message) => message.body);

test("a message comes back as sent", async (t) => {
  const connection = connect(t);
  const sent = {
    durable: true,
    message_id: "m1",
    correlation_id: "c1",
    subject: "s",
    application_properties: { text: "żółw", number: 1.5, flag: true },
    body: { list: [1, "two"], bytes: Buffer.alloc(3 << 20, 7) },
  };
  await send(connection, "RHEA.FIELDS", sent);
  const [received] = await receive(connection.open_receiver("RHEA.FIELDS"), 1);
  for (const field of Object.keys(sent)) assert.deepEqual(received[field], sent[field]);
});

test("a stream longer than every window keeps its order", async (t) => {
  const connection = connect(t, { username: "anonymous" });
  const numbers = Array.from({ length: 10000 }, (_, n) => n);
  const sender = connection.open_sender("RHEA.STREAM");
  let next = 0;
  sender.on("sendable", () => {
    while (next < numbers.length && sender.sendable()) sender.send({ durable: true, body: numbers[next++] });
  });
  assert.deepEqual(bodies(await receive(connection.open_receiver("RHEA.STREAM"), numbers.length)), numbers);
});

test("a reply reaches a dynamic source through the anonymous relay", async (t) => {
  const replies = connect(t).open_receiver({ source: { dynamic: true } });
  await once(replies, "receiver_open");
  const reply = receive(replies, 1);
  await send(connect(t), { target: {} }, { to: replies.source.address, body: "reply" });
  assert.deepEqual(bodies(await reply), ["reply"]);
});

test("a browser's acceptance removes nothing, and a selector picks", async (t) => {
  const connection = connect(t);
  const address = "RHEA.SELECT";
  await send(connection, address, ...[1, 2, 3].map((n) => ({ body: n, application_properties: { n } })));
  const browser = connection.open_receiver({ source: { address, distribution_mode: "copy" } });
  assert.deepEqual(bodies(await receive(browser, 3)), [1, 2, 3]);
  const selective = connection.open_receiver({ source: { address, filter: rhea.filter.selector("n > 1") } });
  assert.deepEqual(bodies(await receive(selective, 2)), [2, 3]);
});

test("a drain sends what there is and uses up the credit", async (t) => {
  const connection = connect(t);
  await send(connection, "RHEA.DRAIN", { body: "only" });
  const receiver = connection.open_receiver({ source: "RHEA.DRAIN", credit_window: 0 });
  const received = receive(receiver, 1);
  receiver.add_credit(10);
  receiver.drain_credit();
  await once(receiver, "receiver_drained");
  assert.deepEqual(bodies(await received), ["only"]);
  assert.equal(receiver.credit, 0);
});

test("a full queue rejects with its reason code", async (t) => {
  execFileSync(process.env.KEELQ, ["mqsc"], { input: "DEFINE QLOCAL(RHEA.FULL) MAXDEPTH(0)\n" });
  const sender = connect(t).open_sender("RHEA.FULL");
  await once(sender, "sendable");
  sender.send({ body: "too many" });
  const [{ delivery }] = await once(sender, "rejected");
  assert.equal(delivery.remote_state.error.condition, "amqp:resource-limit-exceeded");
  assert.match(delivery.remote_state.error.description, /2053/);
});

test("a subscriber gets publications that match its wildcard", async (t) => {
  const connection = connect(t);
  const subscriber = connection.open_receiver("topic://rhea/+");
  await once(subscriber, "receiver_open");
  const received = receive(subscriber, 1);
  await send(connection, "topic://rhea/too/deep", { body: "no" });
  await send(connection, "topic://rhea/news", { body: "yes" });
  assert.deepEqual(bodies(await received), ["yes"]);
});

test("hostname names the client channel, whose limit and stop are explained", async (t) => {
  const mqsc = (input) => execFileSync(process.env.KEELQ, ["mqsc"], { input, encoding: "utf8" });
  const join = () => connect(t, { hostname: "RHEA.APP" }).on("disconnected", () => {});
  const farewell = async (connection) => (await once(connection, "connection_error"))[0].connection.error.description;
  mqsc("DEFINE CHANNEL(RHEA.APP) CHLTYPE(SVRCONN) MAXINST(1)");
  const only = join();
  await send(only, "RHEA.CHANNEL", { body: "m" });
  assert.match(mqsc("DISPLAY CHSTATUS(RHEA.APP) MSGS"), /MSGS\(1\)/);
  assert.match(await farewell(join()), /MAXINST\(1\)/);
  const stopped = farewell(only);
  mqsc("STOP CHANNEL(RHEA.APP)");
  assert.match(await stopped, /stopped channel RHEA.APP/);
  assert.match(await farewell(join()), /STOPPED/);
});
