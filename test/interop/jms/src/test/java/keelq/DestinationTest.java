package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.Topic;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

class DestinationTest extends Fixture {
    @Test
    void anonymousProducerReachesEveryKindOfDestination() throws Exception {
        MessageProducer anonymous = connect("").createSession().createProducer(null);
        Topic namedLikeTheQueue = session.createTopic(name);
        for (Destination to :
                List.of(queue, namedLikeTheQueue, session.createTemporaryQueue(), session.createTemporaryTopic())) {
            MessageConsumer consumer = session.createConsumer(to);
            anonymous.send(to, session.createTextMessage("hello"));
            assertEquals(to, expect(consumer, "hello", 1).getJMSDestination());
        }
    }

    @Test
    void fullQueueRefusesAndTheProducerGoesOn() throws Exception {
        mqsc("DEFINE QLOCAL(%s) MAXDEPTH(1)", name);
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("a"));
        JMSException refusal =
                assertThrows(ResourceAllocationException.class, () -> producer.send(session.createTextMessage("b")));
        assertTrue(refusal.getMessage().contains("2053"), refusal.getMessage());
        mqsc("ALTER QLOCAL(%s) MAXDEPTH(2)", name);
        producer.send(session.createTextMessage("c"));
        assertEquals(List.of("a", "c"), browse(queue));
    }

    @Test
    void aliasLeadsToAQueueOrATopic() throws Exception {
        mqsc("DEFINE QLOCAL(%2$s)\nDEFINE QALIAS(%1$s) TARGET(%2$s)", name, other.getQueueName());
        send(session, queue, "queued");
        expectOnly(session.createConsumer(other), "queued");

        mqsc("DEFINE TOPIC(%1$s) TOPICSTR('%2$s')\nDEFINE QALIAS(%1$s.T) TARGET(%1$s) TARGTYPE(TOPIC)",
                name, topic.getTopicName());
        MessageConsumer subscriber = session.createConsumer(topic);
        send(session, session.createQueue(name + ".T"), "published");
        expectOnly(subscriber, "published");
    }

    @Test
    void temporaryQueueOutlivesItsConsumer() throws Exception {
        TemporaryQueue temporary = session.createTemporaryQueue();
        session.createConsumer(temporary).close();
        send(connect("").createSession(), temporary, "reply");
        expectOnly(session.createConsumer(temporary), "reply");
    }

    @Test
    void onlyItsOwnerReadsATemporaryQueue() throws Exception {
        // By name, since the client itself guards a TemporaryQueue object.
        Queue byName = session.createQueue(session.createTemporaryQueue().getQueueName());
        Session stranger = connect("").createSession();
        assertThrows(JMSException.class, () -> stranger.createConsumer(byName));
    }

    @Test
    void deletedTemporaryDestinationsRefuseSends() throws Exception {
        TemporaryQueue temporaryQueue = session.createTemporaryQueue();
        TemporaryTopic temporaryTopic = session.createTemporaryTopic();
        List<Destination> byName = List.of(
                session.createQueue(temporaryQueue.getQueueName()), session.createTopic(temporaryTopic.getTopicName()));
        temporaryQueue.delete();
        temporaryTopic.delete();
        MessageProducer anonymous = session.createProducer(null);
        for (Destination gone : byName) {
            assertThrows(InvalidDestinationException.class, () -> session.createProducer(gone));
            assertThrows(InvalidDestinationException.class, () -> anonymous.send(gone, session.createMessage()));
        }
    }

    @Test
    void temporaryQueueEndsWithItsConnection() throws Exception {
        Connection owner = connect("");
        Queue byName = session.createQueue(owner.createSession().createTemporaryQueue().getQueueName());
        owner.close();
        assertThrows(InvalidDestinationException.class, () -> session.createProducer(byName));
    }

    @Test
    void clientIdHasOneConnectionAtATime() throws Exception {
        for (int i = 0; i < 10; i++) {
            Connection holder = connect("jms.clientID=" + name);
            try (Connection rival = new JmsConnectionFactory(URL).createConnection()) {
                assertThrows(InvalidClientIDException.class, () -> rival.setClientID(name));
            }
            holder.close();
        }
    }
}
