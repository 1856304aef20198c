package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ConsumerTest extends Fixture {
    @Test
    void unreadPrefetchIsNotCountedAsDelivered() throws Exception {
        // With this threshold, one wrong count would move a healthy message away.
        mqsc("DEFINE QLOCAL(%2$s)\nDEFINE QLOCAL(%1$s) BOTHRESH(1) BOQNAME(%2$s)", name, other.getQueueName());
        String[] bodies = numbers(50);
        send(session, queue, bodies);
        for (String body : bodies) {
            try (MessageConsumer consumer = session.createConsumer(queue)) {
                expect(consumer, body, 1);
            }
        }
        assertEquals(List.of(), browse(other));
    }

    @ParameterizedTest
    @CsvSource({"0, false", "0, true", "1000, false", "1000, true"})
    void closingCountsOnlyWhatWasRead(int prefetch, boolean wholeConnection) throws Exception {
        send(session, queue, "acknowledged", "read", "unread");
        Connection quitter = connect("jms.prefetchPolicy.all=" + prefetch);
        Session manual = quitter.createSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = manual.createConsumer(queue);
        next(consumer).acknowledge();
        next(consumer);
        (wholeConnection ? quitter : manual).close();

        MessageConsumer successor = session.createConsumer(queue);
        expect(successor, "read", 2);
        expectOnly(successor, "unread");
    }

    @Test
    void recoverRedeliversInOrder() throws Exception {
        send(session, queue, "a", "b");
        Session manual = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = manual.createConsumer(queue);
        expectOnly(consumer, "a", "b");
        manual.recover();
        expect(consumer, "a", 2);
        expect(consumer, "b", 2).acknowledge();
        manual.close();
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void messageThatTheClientGivesUpOnBlocksNothing() throws Exception {
        send(session, queue, "poison", "healthy");
        Session work = connect("jms.redeliveryPolicy.maxRedeliveries=1").createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = work.createConsumer(queue);
        for (int attempt = 1; attempt <= 2; attempt++) {
            expect(consumer, "poison", attempt);
            work.rollback();
        }
        expectOnly(consumer, "healthy");
        assertEquals("poison", next(session.createConsumer(queue)).getBody(String.class));
    }

    @Test
    void presettledSendsAndReceives() throws Exception {
        Session settled = connect("jms.presettlePolicy.presettleAll=true").createSession();
        send(settled, queue, "a", "b");
        expectOnly(settled.createConsumer(queue), "a", "b");
        settled.close();
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void consumerThatStopsReadingHoldsUpNobody() throws Exception {
        send(session, queue, numbers(10));
        Session stuck = connect(NO_PREFETCH).createSession(Session.CLIENT_ACKNOWLEDGE);
        expect(stuck.createConsumer(queue), "0", 1);
        assertEquals(9, drain(session.createConsumer(queue)).size());
    }

    @Test
    void higherPriorityComesFirst() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        for (int priority : new int[] {4, 0, 9, 5}) {
            producer.send(session.createTextMessage("p" + priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        expectOnly(session.createConsumer(queue), "p9", "p5", "p4", "p0");
    }

    @Test
    void delayedMessageWaitsAndOthersPassIt() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryDelay(3_600_000);
        producer.send(session.createTextMessage("in an hour"));
        producer.setDeliveryDelay(500);
        producer.send(session.createTextMessage("soon"));

        MessageConsumer consumer = session.createConsumer(queue);
        Message soon = expect(consumer, "soon", 1);
        assertTrue(System.currentTimeMillis() >= soon.getJMSDeliveryTime());
        send(session, queue, "now");
        expectOnly(consumer, "now");
    }

    @Test
    void brokerWithholdsExpiredMessages() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("expired"), DeliveryMode.PERSISTENT, 4, 50);
        Message lasting = session.createTextMessage("lasting");
        producer.send(lasting, DeliveryMode.PERSISTENT, 4, 3_600_000);
        Thread.sleep(100); // the first one's lifetime

        MessageConsumer consumer = connect("jms.localMessageExpiry=false").createSession().createConsumer(queue);
        assertEquals(lasting.getJMSExpiration(), expect(consumer, "lasting", 1).getJMSExpiration());
        assertNull(consumer.receiveNoWait());
    }

    @Test
    void groupStaysInOrderOnOneConsumer() throws Exception {
        List<MessageConsumer> consumers =
                List.of(session.createConsumer(queue), connect("").createSession().createConsumer(queue));
        MessageProducer producer = session.createProducer(queue);
        for (int n = 0; n < 50; n++) {
            Message message = session.createTextMessage("group " + n % 5 + " item " + n / 5);
            message.setStringProperty("JMSXGroupID", "group " + n % 5);
            producer.send(message);
        }

        List<List<String>> shares = List.of(drain(consumers.get(0)), drain(consumers.get(1)));
        for (int n = 0; n < 5; n++) {
            String group = "group " + n;
            List<String> whole = IntStream.range(0, 10).mapToObj(item -> group + " item " + item).toList();
            List<List<String>> parts = shares.stream()
                    .map(share -> share.stream().filter(body -> body.startsWith(group)).toList())
                    .filter(part -> !part.isEmpty())
                    .toList();
            assertEquals(List.of(whole), parts);
        }
    }

    @Test
    void groupPassesOnWhenItsConsumerLeaves() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        for (String body : numbers(3)) {
            Message message = session.createTextMessage(body);
            message.setStringProperty("JMSXGroupID", "g");
            producer.send(message);
        }
        MessageConsumer owner = session.createConsumer(queue);
        expect(owner, "0", 1);
        MessageConsumer successor = connect("").createSession().createConsumer(queue);
        assertNull(successor.receiveNoWait());
        owner.close();
        expectOnly(successor, "1", "2");
    }

    @Test
    void browserSeesMoreThanItsPrefetchAndTakesNothing() throws Exception {
        String[] bodies = numbers(2500);
        Session work = transacted();
        send(work, queue, bodies);
        work.commit();
        assertEquals(List.of(bodies), browse(queue));
        expectOnly(session.createConsumer(queue), bodies);
    }
}
