package keelq;

import org.apache.qpid.jms.JmsConnectionExtensions;
import org.apache.qpid.jms.JmsConnectionFactory;

/** Sends and receives with each way to give a token, and prints how that went. */
public final class Tokens {
    public static void main(String[] arguments) {
        String token = System.getenv("TOKEN");
        JmsConnectionFactory renewing = factory("");
        renewing.setExtension(JmsConnectionExtensions.PASSWORD_OVERRIDE.toString(), (connection, uri) -> token);
        Logins.attempt("its own choice", factory(""), "any", token, "APP.Q");
        Logins.attempt("PLAIN", factory("?amqp.saslMechanisms=PLAIN"), "any", token, "APP.Q");
        Logins.attempt("XOAUTH2", factory("?amqp.saslMechanisms=XOAUTH2"), "any", token, "APP.Q");
        Logins.attempt("a token for each connection", renewing, "any", null, "APP.Q");
        Logins.attempt("a password", factory(""), "ada", System.getenv("PASSWORD"), "APP.Q");
        Logins.attempt("expired", factory(""), "any", System.getenv("EXPIRED"), "APP.Q");
        Logins.attempt("no login", factory(""), null, null, "APP.Q");
    }

    private static JmsConnectionFactory factory(String options) {
        return new JmsConnectionFactory(System.getenv("KEELQ_URL") + options);
    }
}
