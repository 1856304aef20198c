package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class SelectorTest extends Fixture {
    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            colour = 'red'                           | a
            colour <> 'red'                          | b
            colour IS NULL                           | c
            NOT (colour IN ('red', 'blue'))          | b
            colour LIKE 'gr_e%'                      | b
            weight BETWEEN 2 AND 3.5                 | bc
            weight * 2 - 1 > 3 OR colour = 'red'     | ac
            weight = '1'                             | ""
            JMSPriority > 3                          | a
            JMSType = 'parcel'                       | b
            JMSDeliveryMode = 'NON_PERSISTENT'       | c
            JMSCorrelationID = 'order-7'             | a
            JMSXGroupID = 'g'                        | b
            JMSTimestamp > 0                         | abc
            """)
    void browserAndConsumerPickAlike(String selector, String expected) throws Exception {
        MessageProducer producer = session.createProducer(queue);
        Message a = session.createTextMessage("a");
        a.setStringProperty("colour", "red");
        a.setByteProperty("weight", (byte) 1);
        a.setJMSCorrelationID("order-7");
        producer.send(a, DeliveryMode.PERSISTENT, 4, 0);
        Message b = session.createTextMessage("b");
        b.setStringProperty("colour", "green");
        b.setLongProperty("weight", 2);
        b.setJMSType("parcel");
        b.setStringProperty("JMSXGroupID", "g");
        producer.send(b, DeliveryMode.PERSISTENT, 3, 0);
        Message c = session.createTextMessage("c");
        c.setFloatProperty("weight", 3.5f);
        producer.send(c, DeliveryMode.NON_PERSISTENT, 2, 0);

        assertEquals(expected, String.join("", browse(queue, selector)));
        assertEquals(expected, String.join("", drain(session.createConsumer(queue, selector))));
    }

    @ParameterizedTest
    @ValueSource(strings = {"DEFAULT", "UUID", "UUID_STRING", "PREFIXED_UUID_STRING"})
    void idsMatchAsJmsShowsThem(String idType) throws Exception {
        Session typed = connect("jms.messageIDPolicy.messageIDType=" + idType).createSession();
        MessageProducer producer = typed.createProducer(queue);
        send(typed, queue, "unrelated");
        Message request = typed.createTextMessage("request");
        producer.send(request);
        String id = request.getJMSMessageID();
        Message reply = typed.createTextMessage("reply");
        reply.setJMSCorrelationID(id);
        producer.send(reply);

        expectOnly(typed.createConsumer(queue, "JMSCorrelationID = '" + id + "'"), "reply");
        expectOnly(typed.createConsumer(queue, "JMSMessageID = '" + id + "'"), "request");
    }

    @Test
    void brokerRefusesASelectorThatDoesNotParse() throws Exception {
        Session unchecked = connect("jms.validateSelector=false").createSession();
        JMSException refusal = assertThrows(JMSException.class, () -> unchecked.createConsumer(queue, "a = = 1"));
        assertTrue(refusal.getMessage().contains("2459"), refusal.getMessage());
        send(unchecked, queue, "the session lives");
        expectOnly(unchecked.createConsumer(queue), "the session lives");
    }
}
