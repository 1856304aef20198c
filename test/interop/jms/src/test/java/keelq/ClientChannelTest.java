package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

/** amqp.vhost names the client channel. */
class ClientChannelTest extends Fixture {
    private final String vhost = "amqp.vhost=" + name;

    private static void assertRefused(Class<? extends JMSException> type, String text, Executable attempt) {
        String message = assertThrows(type, attempt).getMessage();
        assertTrue(message.contains(text), message);
    }

    @Test
    void theChannelGivesItsUserAndItsLimits() throws Exception {
        mqsc("""
                DEFINE QLOCAL(%1$s)
                DEFINE CHANNEL(%1$s) CHLTYPE(SVRCONN) MCAUSER('%1$s') MAXINST(1) MAXMSGL(100)
                SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('%1$s') AUTHADD(CONNECT)
                SET AUTHREC PROFILE(%1$s) OBJTYPE(QUEUE) PRINCIPAL('%1$s') AUTHADD(PUT)""", name);
        Connection only = connect(vhost);
        Session confined = only.createSession();
        send(confined, queue, "small");
        assertRefused(JMSException.class, "2010", () -> send(confined, queue, "x".repeat(200)));
        assertRefused(JMSSecurityException.class, "2035", () -> confined.createConsumer(queue));
        assertRefused(JMSException.class, "MAXINST(1)", () -> connect(vhost));
        only.close();
        connect(vhost);
        assertEquals(List.of("small"), browse(queue));
    }

    @Test
    void aRuleRefusesWithASecurityException() throws Exception {
        mqsc("DEFINE CHANNEL(%1$s) CHLTYPE(AMQP)\nSET CHLAUTH(%1$s) TYPE(ADDRESSMAP) ADDRESS(*) USERSRC(NOACCESS)", name);
        assertRefused(JMSSecurityException.class, "AMQ9777E", () -> connect(vhost));
    }

    @Test
    void stopLetsAConsumerFinishWhatItWasSent() throws Exception {
        mqsc("DEFINE CHANNEL(%s) CHLTYPE(SVRCONN)", name);
        send(session, queue, "before");
        Connection stopping = connect(vhost);
        CompletableFuture<JMSException> ended = new CompletableFuture<>();
        stopping.setExceptionListener(ended::complete);
        Session work = stopping.createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = work.createConsumer(queue);
        expect(consumer, "before", 1);

        mqsc("STOP CHANNEL(%s)", name);
        send(session, queue, "after");
        send(work, other, "reply");
        work.commit();

        assertTrue(ended.get(TIMEOUT_MS, TimeUnit.MILLISECONDS).getMessage().contains("stopped channel " + name));
        assertRefused(JMSException.class, "2537", () -> connect(vhost));
        expectOnly(session.createConsumer(queue), "after");
        assertEquals(List.of("reply"), browse(other));
    }
}
