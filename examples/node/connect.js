import rhea from "rhea";

/** Connects to KEELQ_URL, which is amqp[s]://[user:password@]host[:port]. */
export function connect() {
  const url = new URL(process.env.KEELQ_URL ?? "amqp://127.0.0.1:5672");
  const secure = url.protocol === "amqps:";
  const connection = rhea.connect({
    host: url.hostname,
    port: Number(url.port || (secure ? 5671 : 5672)),
    ...(secure ? { transport: "tls" } : { transport: "tcp" }),
    username: decodeURIComponent(url.username) || undefined,
    password: decodeURIComponent(url.password) || undefined,
    reconnect: false,
  });
  connection.on("disconnected", ({ error }) => {
    console.error(`no connection to ${url.host}: ${error?.message ?? "it was closed"}`);
    process.exitCode = 1;
  });
  return connection;
}
