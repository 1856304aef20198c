// Prints the messages on the queue GREETINGS, and ends after a second without one.
import { connect } from "./connect.js";

const connection = connect();
const receiver = connection.open_receiver({ source: "GREETINGS", autoaccept: false, credit_window: 10 });

receiver.once("receiver_open", () => {
  const idle = setTimeout(() => connection.close(), 1000);
  receiver.on("message", ({ message, delivery }) => {
    console.log(String(message?.body));
    // Accept last: if the program dies before this, the message is delivered again.
    delivery?.accept();
    idle.refresh();
  });
});
