package keelq;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class MessageTest extends Fixture {
    private static final Map<String, Object> VALUES = Map.of(
            "aBoolean", true, "aByte", Byte.MIN_VALUE, "aShort", Short.MIN_VALUE, "anInt", Integer.MIN_VALUE,
            "aLong", Long.MAX_VALUE, "aFloat", Float.NaN, "aDouble", -0.0, "aString", "żółw 🐢");

    private <T extends Message> T roundTrip(T message, Class<T> type) throws JMSException {
        session.createProducer(queue).send(message);
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            return assertInstanceOf(type, next(consumer));
        }
    }

    @Test
    void text() throws Exception {
        for (String text : new String[] {null, "", "żółw 🐢\0"}) {
            assertEquals(text, roundTrip(session.createTextMessage(text), TextMessage.class).getText());
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {1, 70_000, 3 << 20})
    void bytes(int size) throws Exception {
        byte[] body = new byte[size];
        new Random(size).nextBytes(body);
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(body);
        assertArrayEquals(body, roundTrip(message, BytesMessage.class).getBody(byte[].class));
    }

    @Test
    void map() throws Exception {
        Map<String, Object> body = new HashMap<>(VALUES);
        body.put("aChar", 'ż');
        body.put("nothing", null);
        MapMessage message = session.createMapMessage();
        for (var entry : body.entrySet()) {
            message.setObject(entry.getKey(), entry.getValue());
        }
        assertEquals(body, roundTrip(message, MapMessage.class).getBody(Map.class));
    }

    @Test
    void stream() throws Exception {
        StreamMessage message = session.createStreamMessage();
        for (Object value : VALUES.values()) {
            message.writeObject(value);
        }
        message.writeBytes(new byte[] {0, -1});
        StreamMessage received = roundTrip(message, StreamMessage.class);
        for (Object value : VALUES.values()) {
            assertEquals(value, received.readObject());
        }
        assertArrayEquals(new byte[] {0, -1}, (byte[]) received.readObject());
    }

    @Test
    void object() throws Exception {
        TreeMap<String, Object> body = new TreeMap<>(VALUES);
        assertEquals(body, roundTrip(session.createObjectMessage(body), ObjectMessage.class).getObject());
    }

    @Test
    void propertiesWithoutABody() throws Exception {
        Message message = session.createMessage();
        for (var entry : VALUES.entrySet()) {
            message.setObjectProperty(entry.getKey(), entry.getValue());
        }
        message.setStringProperty("nothing", null);
        Message received = roundTrip(message, Message.class);
        for (var entry : VALUES.entrySet()) {
            assertEquals(entry.getValue(), received.getObjectProperty(entry.getKey()));
        }
        assertTrue(received.propertyExists("nothing"));
        assertNull(received.getBody(Object.class));
    }

    @ParameterizedTest
    @CsvSource({"1, 4", "1, 0", "2, 4", "2, 9"})
    void headers(int deliveryMode, int priority) throws Exception {
        Message sent = session.createMessage();
        sent.setJMSCorrelationIDAsBytes(new byte[] {1, 2});
        sent.setJMSReplyTo(topic);
        sent.setJMSType("parcel");
        session.createProducer(queue).send(sent, deliveryMode, priority, 0);

        Message received = next(session.createConsumer(queue));
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertArrayEquals(new byte[] {1, 2}, received.getJMSCorrelationIDAsBytes());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(topic, received.getJMSReplyTo());
        assertEquals("parcel", received.getJMSType());
        assertEquals(deliveryMode, received.getJMSDeliveryMode());
        assertEquals(priority, received.getJMSPriority());
        assertEquals(0, received.getJMSExpiration());
    }
}
