package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/** Gives each test its own names, a connection and a session on the keelq at KEELQ_URL. */
abstract class Fixture {
    static final String URL = System.getenv("KEELQ_URL");
    static final long TIMEOUT_MS = 15_000;
    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";

    final String name = "JMS." + UUID.randomUUID().toString().substring(0, 8).toUpperCase();
    final Queue queue = new JmsQueue(name);
    final Queue other = new JmsQueue(name + ".OTHER");
    final Topic topic = new JmsTopic(name + "/news");
    Connection connection;
    Session session;
    private final List<Connection> opened = new ArrayList<>();

    @BeforeEach
    void open() throws JMSException {
        connection = connect("");
        session = connection.createSession();
    }

    @AfterEach
    void closeConnections() throws JMSException {
        for (Connection each : opened) {
            each.close();
        }
    }

    /** Options are those of a Qpid JMS URI. */
    Connection connect(String options) throws JMSException {
        Connection made = new JmsConnectionFactory(URL + "?" + options).createConnection();
        opened.add(made);
        made.start();
        return made;
    }

    Session transacted() throws JMSException {
        return connection.createSession(Session.SESSION_TRANSACTED);
    }

    static void mqsc(String format, Object... arguments) throws Exception {
        Process process = new ProcessBuilder(System.getenv("KEELQ"), "mqsc").redirectErrorStream(true).start();
        try (OutputStream input = process.getOutputStream()) {
            input.write((format.formatted(arguments) + "\n").getBytes(StandardCharsets.UTF_8));
        }
        String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        assertEquals(0, process.waitFor(), output);
    }

    static void send(Session through, Destination to, String... bodies) throws JMSException {
        try (MessageProducer producer = through.createProducer(to)) {
            for (String body : bodies) {
                producer.send(through.createTextMessage(body));
            }
        }
    }

    static String[] numbers(int count) {
        return IntStream.range(0, count).mapToObj(String::valueOf).toArray(String[]::new);
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(TIMEOUT_MS);
        assertNotNull(message, "no message arrived");
        return message;
    }

    /** The next message has this body, and this is its nth delivery. */
    static Message expect(MessageConsumer consumer, String body, int nth) throws JMSException {
        Message message = next(consumer);
        assertEquals(body, message.getBody(String.class));
        assertEquals(nth, message.getIntProperty("JMSXDeliveryCount"), "deliveries of " + body);
        assertEquals(nth > 1, message.getJMSRedelivered());
        return message;
    }

    /** Exactly these messages are waiting, none of which was delivered before. */
    static void expectOnly(MessageConsumer consumer, String... bodies) throws JMSException {
        for (String body : bodies) {
            expect(consumer, body, 1);
        }
        assertNull(consumer.receiveNoWait());
    }

    /** Each receiveNoWait asks the broker, so this needs no pause to know that nothing is left. */
    static List<String> drain(MessageConsumer consumer) throws JMSException {
        List<String> bodies = new ArrayList<>();
        for (Message message; (message = consumer.receiveNoWait()) != null; ) {
            bodies.add(message.getBody(String.class));
        }
        return bodies;
    }

    List<String> browse(Queue target, String selector) throws JMSException {
        List<String> bodies = new ArrayList<>();
        try (QueueBrowser browser = session.createBrowser(target, selector)) {
            for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
                bodies.add(((Message) messages.nextElement()).getBody(String.class));
            }
        }
        return bodies;
    }

    List<String> browse(Queue target) throws JMSException {
        return browse(target, null);
    }
}
