// Puts payments on a replicated queue manager, each exactly once, whichever members fail meanwhile.
// KEELQ_URL lists the members with commas between them. The queue needs a duplicate window:
//   echo 'DEFINE QLOCAL(PAYMENTS) DUPWINDOW(600)' | keelq mqsc
import rhea from "rhea";

const members = (process.env.KEELQ_URL ?? "amqp://127.0.0.1:5672").split(",").map((url) => new URL(url));
const payments = ["payment-1", "payment-2", "payment-3"];
let turn = 0;
let inFlight = false;

const connection = rhea.connect({
  port: 0, // connection_details gives it
  connection_details() {
    const { hostname, port } = members[turn++ % members.length];
    return { host: hostname, port: Number(port || 5672) };
  },
  reconnect: 100,
  reconnect_limit: 1000, // resends must end well within the queue's window
  idle_time_out: 2000, // rhea waits for twice as long
});
const sender = connection.open_sender("PAYMENTS");

function sendNext() {
  if (payments.length === 0) {
    connection.close();
  } else if (!inFlight && sender.sendable()) {
    inFlight = true;
    sender.send({ durable: true, message_id: payments[0], body: payments[0] });
  }
}

sender.on("sendable", sendNext);
sender.on("accepted", () => {
  console.log(payments.shift(), "is stored");
  inFlight = false;
  sendNext();
});
sender.on("rejected", ({ delivery }) => {
  throw new Error(`${payments[0]} was refused: ${delivery.remote_state.error.description}`);
});
connection.on("disconnected", ({ reconnecting }) => {
  inFlight = false;
  if (!reconnecting && payments.length > 0) throw new Error(`${payments[0]} may not be stored`);
});
