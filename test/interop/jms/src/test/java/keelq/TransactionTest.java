package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class TransactionTest extends Fixture {
    @Test
    void sendsAreInvisibleUntilCommit() throws Exception {
        Session work = transacted();
        send(work, queue, "dropped");
        work.rollback();
        send(work, queue, "a", "b");
        send(work, other, "c");
        assertEquals(List.of(), browse(queue));
        work.commit();
        assertEquals(List.of("a", "b"), browse(queue));
        assertEquals(List.of("c"), browse(other));
    }

    @Test
    void emptyTransactionsEnd() throws Exception {
        Session work = transacted();
        for (int i = 0; i < 600; i++) {
            work.commit();
            work.rollback();
        }
        send(work, queue, "still works");
        work.commit();
        assertEquals(List.of("still works"), browse(queue));
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1, 3, 1000})
    void rollbackKeepsOrderAndCountsOnlyWhatWasRead(int prefetch) throws Exception {
        String[] bodies = numbers(20);
        send(session, queue, bodies);
        Session work = connect("jms.prefetchPolicy.all=" + prefetch).createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = work.createConsumer(queue);
        for (int attempt = 1; attempt <= 3; attempt++) {
            for (int i = 0; i < 5; i++) {
                expect(consumer, bodies[i], attempt);
            }
            work.rollback();
        }
        for (int i = 0; i < bodies.length; i++) {
            expect(consumer, bodies[i], i < 5 ? 4 : 1);
        }
        work.commit();
        work.close();
        assertEquals(List.of(), browse(queue));
    }

    @ParameterizedTest
    @CsvSource({"MAXDEPTH(1), 2053", "MAXMSGL(500), 2030", "PUT(DISABLED), 2051"})
    void failedSendFailsTheCommit(String limit, String reason) throws Exception {
        send(session, queue, "order");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue);
        MessageProducer producer = work.createProducer(other);
        mqsc("ALTER QLOCAL(%s) %s", other.getQueueName(), limit);
        expect(consumer, "order", 1);
        producer.send(work.createTextMessage("small"));
        producer.send(work.createTextMessage("x".repeat(1000)));

        JMSException failure = assertThrows(TransactionRolledBackException.class, work::commit);
        assertTrue(failure.getMessage().contains(reason), failure.getMessage());
        assertEquals(List.of(), browse(other));
        expect(consumer, "order", 2);
        work.commit();
        work.close();
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void failedCommitLeavesThePrefetchUsable() throws Exception {
        mqsc("DEFINE QLOCAL(%s) PUT(DISABLED)", other.getQueueName());
        send(session, queue, "a", "b", "c");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue);
        expect(consumer, "a", 1);
        work.createProducer(null).send(other, work.createMessage());
        assertThrows(TransactionRolledBackException.class, work::commit);

        assertEquals(List.of("a", "b", "c"), drain(consumer).stream().sorted().toList());
        work.commit();
        work.close();
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void failedAnonymousSendFailsTheCommit() throws Exception {
        mqsc("DEFINE QLOCAL(%s) PUT(DISABLED)", other.getQueueName());
        Session work = transacted();
        MessageProducer anonymous = work.createProducer(null);
        anonymous.send(queue, work.createTextMessage("allowed"));
        anonymous.send(other, work.createTextMessage("refused"));
        assertThrows(TransactionRolledBackException.class, work::commit);
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void workOutlivesItsProducerAndConsumer() throws Exception {
        send(session, queue, "a", "b");
        Session work = transacted();
        try (MessageConsumer consumer = work.createConsumer(queue)) {
            expect(consumer, "a", 1);
        }
        send(work, other, "from a");
        work.commit();
        work.close();
        expectOnly(session.createConsumer(queue), "b");
        expectOnly(session.createConsumer(other), "from a");
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void closingRollsBack(boolean wholeConnection) throws Exception {
        send(session, queue, "a");
        Connection quitter = connect("");
        Session work = quitter.createSession(Session.SESSION_TRANSACTED);
        expect(work.createConsumer(queue), "a", 1);
        send(work, other, "from a");
        (wholeConnection ? quitter : work).close();
        expect(session.createConsumer(queue), "a", 2);
        assertEquals(List.of(), browse(other));
    }

    @Test
    void sessionsOfOneConnectionCommitApart() throws Exception {
        Session first = transacted();
        Session second = transacted();
        send(first, queue, "sent first");
        send(second, queue, "committed first");
        second.commit();
        first.commit();
        assertEquals(List.of("committed first", "sent first"), browse(queue));
    }

    @Test
    void transactionLargerThanEveryWindow() throws Exception {
        String[] bodies = numbers(6000);
        Session work = transacted();
        send(work, queue, bodies);
        work.commit();
        expectOnly(work.createConsumer(queue), bodies);
        work.commit();
        work.close();
        assertEquals(List.of(), browse(queue));
    }

    @Test
    void poisonMessageMovesToTheBackoutQueue() throws Exception {
        mqsc("DEFINE QLOCAL(%2$s)\nDEFINE QLOCAL(%1$s) BOTHRESH(3) BOQNAME(%2$s)", name, other.getQueueName());
        send(session, queue, "poison", "healthy");
        Session work = transacted();
        MessageConsumer consumer = work.createConsumer(queue);
        for (int attempt = 1; attempt <= 3; attempt++) {
            expect(consumer, "poison", attempt);
            work.rollback();
        }
        expectOnly(consumer, "healthy");
        assertEquals("poison", next(session.createConsumer(other)).getBody(String.class));
    }
}
