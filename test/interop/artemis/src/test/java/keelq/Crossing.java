package keelq;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends a JMS message of each type from keelq's TO.ORDERS to Artemis's ORDERS, and from Artemis's REPLIES to keelq's. At
 * Artemis, whose host:port is the argument, it uses Qpid JMS and then Artemis's own client.
 */
final class Crossing {
    private static final int DELAY_MS = 300;

    private Crossing() {}

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory[] factories = {new JmsConnectionFactory("amqp://" + arguments[0]), new ActiveMQConnectionFactory("tcp://" + arguments[0])};
        for (ConnectionFactory factory : factories) {
            try (JMSContext keelq = new JmsConnectionFactory(System.getenv("KEELQ_URL")).createContext();
                    JMSContext artemis = factory.createContext("old", "secret")) {
                cross(keelq, "TO.ORDERS", artemis, "ORDERS");
                cross(artemis, "REPLIES", keelq, "REPLIES");
            }
        }
    }

    private static void cross(JMSContext from, String put, JMSContext to, String got) throws JMSException {
        try (JMSConsumer consumer = to.createConsumer(to.createQueue(got))) {
            int n = 0;
            for (Message message : oneOfEach(from)) {
                message.setJMSCorrelationID("request " + n);
                message.setJMSType("type " + n);
                message.setJMSReplyTo(from.createQueue("REPLIES"));
                message.setStringProperty("JMSXGroupID", "group");
                message.setShortProperty("small", (short) n);
                message.setDoubleProperty("ratio", 0.5);
                from.createProducer()
                    .setPriority(n)
                    .setDeliveryMode(n % 2 == 0 ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT)
                    .setTimeToLive(n % 3 == 0 ? 0 : 600_000)
                    .setDeliveryDelay(n == 2 ? DELAY_MS : 0)
                    .send(from.createQueue(put), message);
                Message arrived = consumer.receive(30_000);
                if (arrived == null || n == 2 && System.currentTimeMillis() < message.getJMSTimestamp() + DELAY_MS) {
                    throw new AssertionError("message " + n + " to " + put + " came too early, or not at all");
                } else if (!describe(arrived).equals(describe(message))) {
                    throw new AssertionError("sent " + describe(message) + "\n got " + describe(arrived));
                }
                System.out.println("crossed " + put + " " + n++);
            }
        }
    }

    private static List<Message> oneOfEach(JMSContext context) throws JMSException {
        byte[] large = new byte[1 << 20];
        new Random(1).nextBytes(large);
        BytesMessage bytes = context.createBytesMessage();
        bytes.writeBytes(large);
        MapMessage map = context.createMapMessage();
        map.setLong("amount", 12);
        map.setString("currency", "EUR");
        StreamMessage stream = context.createStreamMessage();
        stream.writeInt(7);
        stream.writeString("seven");
        return List.of(
            context.createTextMessage("grüße €"), bytes, map, stream,
            context.createObjectMessage(new ArrayList<>(List.of("a", "b"))), context.createMessage());
    }

    private static List<Object> describe(Message m) throws JMSException {
        // Artemis's own client has only UUIDs for ids, and finds any other in a property.
        String id = m.propertyExists("NATIVE_MESSAGE_ID") ? m.getStringProperty("NATIVE_MESSAGE_ID") : m.getJMSMessageID();
        return Arrays.asList(
            id.replace("AMQP_UUID:", ""), m.getJMSCorrelationID(), m.getJMSType(), ((Queue) m.getJMSReplyTo()).getQueueName(),
            m.getJMSPriority(), m.getJMSDeliveryMode(), m.getJMSExpiration(), m.getJMSTimestamp(), m.getJMSRedelivered(),
            m.getStringProperty("JMSXGroupID"), m.getObjectProperty("small"), m.getObjectProperty("ratio"), body(m));
    }

    private static String body(Message m) throws JMSException {
        if (m instanceof TextMessage text) {
            return "text " + text.getText();
        } else if (m instanceof BytesMessage bytes) {
            bytes.reset();
            byte[] all = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(all);
            // To its own client, Artemis gives any AMQP message without a body as empty bytes.
            return all.length == 0 ? "none" : "bytes " + Arrays.hashCode(all);
        } else if (m instanceof MapMessage map) {
            return "map " + map.getLong("amount") + map.getString("currency");
        } else if (m instanceof StreamMessage stream) {
            stream.reset();
            return "stream " + stream.readInt() + stream.readString();
        } else if (m instanceof ObjectMessage object) {
            return "object " + object.getObject();
        }
        return "none";
    }
}
