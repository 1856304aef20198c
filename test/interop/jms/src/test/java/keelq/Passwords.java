package keelq;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Tries each line of its input: the URL's options, a user and a password, with tabs between them. */
public final class Passwords {
    public static void main(String[] arguments) throws IOException {
        for (String line : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split("\n")) {
            String[] fields = line.split("\t");
            JmsConnectionFactory factory = new JmsConnectionFactory(System.getenv("KEELQ_URL") + fields[0]);
            Logins.attempt("login", factory, fields[1], fields[2], "APP.Q");
        }
    }
}
