package keelq;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Prints each message of queue Q, and whether it is redelivered, up to the one that says "end". It dies of
 * "poison", and hangs on "slow" the first time. The argument is the session's mode.
 */
final class Fragile {
    private Fragile() {}

    public static void main(String[] arguments) throws Exception {
        try (Connection connection = new JmsConnectionFactory(System.getenv("KEELQ_URL")).createConnection()) {
            connection.start();
            Session session = connection.createSession(Integer.parseInt(arguments[0]));
            MessageConsumer consumer = session.createConsumer(session.createQueue("Q"));
            for (String body = ""; !body.equals("end"); ) {
                Message message = consumer.receive();
                body = message.getBody(String.class);
                System.out.println(body + " " + message.getJMSRedelivered());
                if (body.equals("poison")) {
                    Runtime.getRuntime().halt(1);
                } else if (body.equals("slow") && !message.getJMSRedelivered()) {
                    Thread.currentThread().join();
                } else if (session.getTransacted()) {
                    session.commit();
                } else {
                    message.acknowledge();
                }
            }
        }
    }
}
