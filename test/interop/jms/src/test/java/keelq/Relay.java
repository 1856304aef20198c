package keelq;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;

/** Passes connections on to keelq, and breaks them when told to. */
final class Relay implements AutoCloseable {
    /** Gains a permit for each connection. */
    final Semaphore accepted = new Semaphore(0);

    private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
    private final List<Socket> clients = new CopyOnWriteArrayList<>();

    private volatile boolean muted;

    private interface Task {
        void run() throws IOException;
    }

    Relay(String url) throws IOException {
        URI broker = URI.create(url);
        untilClosed(() -> {
            while (true) {
                Socket client = listener.accept();
                Socket server = new Socket(broker.getHost(), broker.getPort());
                muted = false;
                clients.add(client);
                accepted.release();
                untilClosed(() -> copy(client, server, false));
                untilClosed(() -> copy(server, client, true));
            }
        });
    }

    String url() {
        return "amqp://127.0.0.1:" + listener.getLocalPort();
    }

    /** Discards what keelq sends, until the next connection. */
    void mute() {
        muted = true;
    }

    void cut() throws IOException {
        for (Socket client : clients) {
            client.close();
        }
    }

    @Override
    public void close() throws IOException {
        listener.close();
        cut();
    }

    private void copy(Socket from, Socket to, boolean answers) throws IOException {
        try (to) {
            to.setTcpNoDelay(true);
            byte[] buffer = new byte[8192];
            for (int length; (length = from.getInputStream().read(buffer)) > 0; ) {
                if (!answers || !muted) {
                    to.getOutputStream().write(buffer, 0, length);
                }
            }
        }
    }

    private static void untilClosed(Task task) {
        new Thread(() -> {
            try {
                task.run();
            } catch (IOException closed) {
                // That is how each of them ends.
            }
        }).start();
    }
}
