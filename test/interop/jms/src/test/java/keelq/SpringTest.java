package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.TextMessage;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;
import org.springframework.transaction.support.TransactionTemplate;

class SpringTest extends Fixture {
    private final ConnectionFactory plain = new JmsConnectionFactory(URL);
    private final CachingConnectionFactory caching = new CachingConnectionFactory(plain);
    private final DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();

    @AfterEach
    void stop() {
        container.shutdown();
        caching.destroy();
    }

    private JmsTemplate template(ConnectionFactory factory) {
        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(TIMEOUT_MS);
        return template;
    }

    private void listen(int consumers, SessionAwareMessageListener<TextMessage> listener) {
        container.setConnectionFactory(plain);
        container.setDestination(queue);
        container.setSessionTransacted(true);
        container.setConcurrentConsumers(consumers);
        container.setReceiveTimeout(200);
        container.setErrorHandler(expected -> {});
        container.setMessageListener(listener);
        container.afterPropertiesSet();
        container.start();
    }

    @ParameterizedTest
    @CsvSource({"false, false", "false, true", "true, false", "true, true"})
    void templateReceivesOneAtATimeWithoutCountingTheRest(boolean cached, boolean transacted) throws Exception {
        JmsTemplate template = template(cached ? caching : plain);
        template.setSessionTransacted(transacted);
        for (String body : numbers(10)) {
            template.convertAndSend(name, body);
        }
        for (String body : numbers(10)) {
            Message message = template.receive(name);
            assertEquals(body, message.getBody(String.class));
            assertFalse(message.getJMSRedelivered(), body);
        }
    }

    @Test
    void templateAsksAndTheContainerAnswers() throws Exception {
        listen(1, (request, work) -> send(work, request.getJMSReplyTo(), request.getText().toUpperCase()));
        JmsTemplate template = template(caching);
        for (String word : List.of("keel", "mast", "rudder")) {
            Message reply = template.sendAndReceive(name, through -> through.createTextMessage(word));
            assertEquals(word.toUpperCase(), reply.getBody(String.class));
        }
    }

    @Test
    void transactionManagerSpansTemplateCalls() throws Exception {
        send(session, queue, "order");
        JmsTemplate template = template(plain);
        TransactionTemplate transactions = new TransactionTemplate(new JmsTransactionManager(plain));
        transactions.executeWithoutResult(status -> {
            template.convertAndSend(other, "dropped " + template.receiveAndConvert(queue));
            status.setRollbackOnly();
        });
        transactions.executeWithoutResult(
                status -> template.convertAndSend(other, "kept " + template.receiveAndConvert(queue)));
        assertEquals(List.of(), browse(queue));
        assertEquals(List.of("kept order"), browse(other));
    }

    @Test
    void containerRetriesFailuresAndShedsPoison() throws Exception {
        mqsc("DEFINE QLOCAL(%1$s.BAD)\nDEFINE QLOCAL(%1$s) BOTHRESH(3) BOQNAME(%1$s.BAD)", name);
        AtomicInteger poisonAttempts = new AtomicInteger();
        listen(4, (message, work) -> {
            send(work, other, message.getText());
            if (message.getText().equals("poison")) {
                throw new IllegalArgumentException("attempt " + poisonAttempts.incrementAndGet());
            }
            if (message.getText().endsWith("7") && !message.getJMSRedelivered()) {
                throw new IllegalArgumentException("fails once");
            }
        });
        send(session, queue, "poison");
        send(session, queue, numbers(100));

        MessageConsumer results = session.createConsumer(other);
        Set<String> seen = new HashSet<>();
        for (int i = 0; i < 100; i++) {
            seen.add(next(results).getBody(String.class));
        }
        assertEquals(Set.of(numbers(100)), seen);
        assertEquals("poison", next(session.createConsumer(session.createQueue(name + ".BAD"))).getBody(String.class));
        assertEquals(3, poisonAttempts.get());
        assertNull(results.receiveNoWait());
    }
}
