package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import org.junit.jupiter.api.Test;

class DeadLetterTest extends Fixture {
    @Test
    void aLetterSaysWhyInPropertiesThatSelectorsSee() throws Exception {
        mqsc("DEFINE QLOCAL(%s.OTHER)\nDEFINE QLOCAL(%1$s) BOTHRESH(2) BOQNAME(%1$s.OTHER)", name);
        Message sent = session.createTextMessage("poison");
        sent.setStringProperty("own", "kept");
        session.createProducer(queue).send(sent);
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue);
        for (int nth = 1; nth <= 2; nth++) {
            expect(consumer, "poison", nth);
            work.rollback();
        }

        Message letter = next(session.createConsumer(other, "keelq_dlq_reason = 2362 AND keelq_dlq_count = 1"));
        assertEquals("backout-threshold", letter.getStringProperty("keelq_dlq_cause"));
        assertEquals(name, letter.getStringProperty("keelq_dlq_source"));
        assertEquals(name, letter.getStringProperty("keelq_dlq_dest_queue"));
        assertEquals(2, letter.getIntProperty("keelq_dlq_backouts"));
        assertTrue(letter.getLongProperty("keelq_dlq_time") >= sent.getJMSTimestamp());
        assertEquals("kept", letter.getStringProperty("own"));
        List<?> names = Collections.list((Enumeration<?>) letter.getPropertyNames());
        assertTrue(names.containsAll(List.of("keelq_dlq_reason", "keelq_dlq_qmgr", "keelq_dlq_by")), names.toString());
    }
}
