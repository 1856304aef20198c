package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What BODELAY, and the slowing of a message that keeps failing, mean for a client that prefetches. */
class BackoffTest extends Fixture {
    static final long DELAY_MS = 400;

    record Arrival(String body, int nth, long millis) {}

    static long now() {
        return System.nanoTime() / 1_000_000;
    }

    @Test
    void aRollbackDelaysTheMessageAndNotThePrefetch() throws Exception {
        mqsc("DEFINE QLOCAL(%s) BODELAY(%d)", name, DELAY_MS);
        send(session, queue, "bad", "good");
        Session worker = transacted();
        MessageConsumer consumer = worker.createConsumer(queue);
        expect(consumer, "bad", 1);
        long failed = now();
        worker.rollback();
        expect(consumer, "good", 1);
        worker.commit();
        expect(consumer, "bad", 2);
        assertTrue(now() - failed >= DELAY_MS);
        failed = now();
        worker.rollback();
        expect(consumer, "bad", 3);
        assertTrue(now() - failed >= 2 * DELAY_MS);
    }

    @Test
    void aRollbackKeepsAGroupInOrder() throws Exception {
        mqsc("DEFINE QLOCAL(%s) BODELAY(%d)", name, DELAY_MS);
        for (String body : List.of("a1", "a2", "b1")) {
            Message message = session.createTextMessage(body);
            message.setStringProperty("JMSXGroupID", body.substring(0, 1));
            session.createProducer(queue).send(message);
        }
        Session worker = transacted();
        MessageConsumer consumer = worker.createConsumer(queue);
        expect(consumer, "a1", 1);
        worker.rollback();
        expect(consumer, "b1", 1);
        expect(consumer, "a1", 2);
        expect(consumer, "a2", 1);
    }

    /** Throws at "bad", and returns the first so many deliveries. */
    List<Arrival> listen(int mode, int count) throws Exception {
        BlockingQueue<Arrival> arrivals = new LinkedBlockingQueue<>();
        connection.createSession(mode).createConsumer(queue).setMessageListener(message -> {
            try {
                String body = message.getBody(String.class);
                arrivals.add(new Arrival(body, message.getIntProperty("JMSXDeliveryCount"), now()));
                if (body.equals("bad")) {
                    throw new IllegalStateException("the database is down");
                }
            } catch (JMSException e) {
                throw new AssertionError(e);
            }
        });
        List<Arrival> first = new ArrayList<>();
        while (first.size() < count) {
            first.add(arrivals.poll(TIMEOUT_MS, TimeUnit.MILLISECONDS));
        }
        return first;
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE})
    void aListenerThatThrowsHasFailed(int mode) throws Exception {
        mqsc("DEFINE QLOCAL(%s) BODELAY(%d)", name, DELAY_MS);
        send(session, queue, "first", "bad", "good");
        List<Arrival> got = listen(mode, 5);
        assertEquals(List.of("first 1", "bad 1", "good 1", "bad 2", "bad 3"), got.stream().map(a -> a.body + " " + a.nth).toList());
        assertTrue(got.get(3).millis - got.get(1).millis >= DELAY_MS);
        assertTrue(got.get(4).millis - got.get(3).millis >= 2 * DELAY_MS);
    }

    @Test
    void aListenerThatKeepsThrowingIsSlowed() throws Exception {
        send(session, queue, "bad");
        List<Arrival> got = listen(Session.AUTO_ACKNOWLEDGE, 9);
        assertTrue(got.get(8).millis - got.get(4).millis >= 700);
    }

    @Test
    void receiveNoWaitWaitsOutAPause() throws Exception {
        send(session, queue, "bad", "good");
        Session worker = transacted();
        MessageConsumer consumer = worker.createConsumer(queue);
        for (int i = 0; i < 9; i++) {
            assertEquals("bad", consumer.receiveNoWait().getBody(String.class));
            worker.rollback();
        }
    }

    @Test
    void recoverNeverReachesTheQueueManager() throws Exception {
        mqsc("DEFINE QLOCAL(%s) BODELAY(600000)", name);
        send(session, queue, "bad");
        Session worker = connection.createSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = worker.createConsumer(queue);
        expect(consumer, "bad", 1);
        worker.recover();
        expect(consumer, "bad", 2);
    }

    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.CLIENT_ACKNOWLEDGE, Session.SESSION_TRANSACTED})
    void closingAConsumerHoldsNoneOfItsPrefetch(int mode) throws Exception {
        mqsc("DEFINE QLOCAL(%s) BODELAY(600000)", name);
        send(session, queue, "0", "1", "2", "3");
        Session worker = connect("jms.prefetchPolicy.all=3").createSession(mode);
        MessageConsumer consumer = worker.createConsumer(queue);
        Message first = expect(consumer, "0", 1);
        consumer.close();
        first.acknowledge();
        if (worker.getTransacted()) {
            worker.commit();
        }
        expectOnly(worker.createConsumer(queue), "1", "2", "3");
    }
}
