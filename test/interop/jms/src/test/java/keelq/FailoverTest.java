package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

/** What Qpid JMS's failover transport does to a transaction, step by step. */
class FailoverTest extends Fixture {
    @Test
    void aConnectionThatOnlyFindsTheMemberFailsWithIt() throws Exception {
        send(session, queue, "a", "b");
        try (Relay relay = new Relay(URL); Connection worker = start(Failover.finding(relay.url()))) {
            CountDownLatch failed = new CountDownLatch(1);
            worker.setExceptionListener(failure -> failed.countDown());
            Session work = worker.createSession(Session.SESSION_TRANSACTED);
            send(work, other, next(work.createConsumer(queue)).getBody(String.class));
            relay.cut();
            assertTrue(failed.await(TIMEOUT_MS, TimeUnit.MILLISECONDS));
            assertThrows(JMSException.class, work::commit);
        }
        assertEquals(List.of(), browse(other));
    }

    @Test
    void reconnectingWithoutPrefetchMovesEachMessageOnce() throws Exception {
        assertEquals(List.of("a", "b", "c"), moveAcrossAReconnection(0));
    }

    /** The reason for the manual's warning, which can go when this fails with a later Qpid JMS. */
    @Test
    void reconnectingWithPrefetchMovesSomeTwice() throws Exception {
        List<String> moved = moveAcrossAReconnection(10);
        assertEquals(List.of("a", "b", "c"), moved.stream().distinct().toList());
        assertTrue(moved.size() > 3, "moved " + moved);
    }

    @Test
    void aDuplicateWindowDropsTheClientsOwnResend() throws Exception {
        mqsc("DEFINE QLOCAL('%s') DUPWINDOW(600)", name);
        try (Relay relay = new Relay(URL); Connection sender = start(Failover.following(relay.url()))) {
            Session work = sender.createSession();
            for (Queue to : List.of(queue, other)) {
                MessageProducer producer = work.createProducer(to);
                Future<?> lost = loseTheAnswer(relay, to);
                producer.send(work.createTextMessage("a"));
                lost.get();
            }
        }
        assertEquals(List.of("a"), browse(queue));
        assertEquals(List.of("a", "a"), browse(other));
    }

    @Test
    void aCommitThatIsCalledRolledBackMayHaveHappened() throws Exception {
        try (Relay relay = new Relay(URL); Connection sender = start(Failover.following(relay.url()))) {
            Session work = sender.createSession(Session.SESSION_TRANSACTED);
            work.createProducer(queue).send(work.createTextMessage("a"));
            Future<?> lost = loseTheAnswer(relay, queue);
            assertThrows(TransactionRolledBackException.class, work::commit);
            lost.get();
        }
        assertEquals(List.of("a"), browse(queue));
    }

    /** Breaks the connection, with nothing said, once a message shows on the queue. */
    private Future<?> loseTheAnswer(Relay relay, Queue watched) throws JMSException {
        Session watching = transacted();
        MessageConsumer watcher = watching.createConsumer(watched);
        FutureTask<?> task = new FutureTask<>(() -> {
            try (watching) { // which puts the message back
                next(watcher);
            } finally {
                relay.cut();
            }
            return null;
        });
        relay.mute();
        new Thread(task).start();
        return task;
    }

    private List<String> moveAcrossAReconnection(int prefetch) throws Exception {
        send(session, queue, "a", "b", "c");
        try (Relay relay = new Relay(URL);
                Connection worker = start(Failover.following(relay.url()).replace("all=0", "all=" + prefetch))) {
            Session work = worker.createSession(Session.SESSION_TRANSACTED);
            MessageConsumer consumer = work.createConsumer(queue);
            next(consumer);
            relay.cut();
            assertTrue(relay.accepted.tryAcquire(2, TIMEOUT_MS, TimeUnit.MILLISECONDS));
            next(consumer); // by the lost transaction, on the new connection
            assertThrows(TransactionRolledBackException.class, work::commit);

            for (String body : drain(consumer)) {
                send(work, other, body);
            }
            work.commit();
        }
        return browse(other).stream().sorted().toList();
    }

    private static Connection start(String url) throws JMSException {
        Connection made = new JmsConnectionFactory(url).createConnection();
        made.start();
        return made;
    }
}
