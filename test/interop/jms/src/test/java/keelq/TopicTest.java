package keelq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class TopicTest extends Fixture {
    private Connection asClient() throws JMSException {
        return connect("jms.clientID=" + name);
    }

    @Test
    void eachSubscriberGetsWhatIsPublishedAfterItJoins() throws Exception {
        send(session, topic, "unheard");
        MessageConsumer early = session.createConsumer(topic);
        send(session, topic, "a");
        MessageConsumer late = session.createConsumer(topic);
        send(session, topic, "b");
        expectOnly(early, "a", "b");
        expectOnly(late, "b");
    }

    @ParameterizedTest
    @CsvSource({"#, tea tea/green tea/green/price milk/price", "+, tea", "tea/+, tea/green",
                "tea/#, tea tea/green tea/green/price", "+/price, milk/price", "#/price, tea/green/price milk/price"})
    void wildcards(String pattern, String matches) throws Exception {
        MessageConsumer subscriber = session.createConsumer(session.createTopic(name + "/" + pattern));
        for (String leaf : List.of("tea", "tea/green", "tea/green/price", "milk/price")) {
            send(session, session.createTopic(name + "/" + leaf), leaf);
        }
        expectOnly(subscriber, matches.split(" "));
    }

    @Test
    void selectorAndNoLocal() throws Exception {
        MessageConsumer foreign = session.createConsumer(topic, null, true);
        MessageConsumer urgent = session.createConsumer(topic, "JMSPriority = 9");
        session.createProducer(topic).send(session.createTextMessage("own"), DeliveryMode.PERSISTENT, 9, 0);
        send(connect("").createSession(), topic, "foreign");
        expectOnly(foreign, "foreign");
        expectOnly(urgent, "own");
    }

    @Test
    void publicationsAndReceiptsFollowTheirTransaction() throws Exception {
        Session reader = transacted();
        MessageConsumer subscriber = reader.createConsumer(topic);
        Session writer = transacted();
        send(writer, topic, "dropped");
        writer.rollback();
        send(writer, topic, "kept");
        assertNull(subscriber.receiveNoWait());
        writer.commit();
        expect(subscriber, "kept", 1);
        reader.rollback();
        expect(subscriber, "kept", 2);
    }

    @Test
    void publicationReachesAllSubscriptionsOrNone() throws Exception {
        mqsc("DEFINE QLOCAL(%1$s) MAXDEPTH(1)\nDEFINE SUB(%1$s) TOPICSTR('%2$s') DEST(%1$s)", name, topic.getTopicName());
        MessageConsumer subscriber = session.createConsumer(topic);
        send(session, topic, "fits");
        assertThrows(JMSException.class, () -> send(session, topic, "too many"));
        expectOnly(subscriber, "fits");
        assertEquals(List.of("fits"), browse(queue));
    }

    @Test
    void durableSubscriptionCollectsUntilUnsubscribed() throws Exception {
        try (Connection client = asClient()) {
            client.createSession().createDurableConsumer(topic, "audit");
        }
        send(session, topic, "while away");

        Session back = asClient().createSession();
        MessageConsumer subscriber = back.createDurableConsumer(topic, "audit");
        expectOnly(subscriber, "while away");
        assertThrows(JMSException.class, () -> back.createDurableConsumer(topic, "audit"));
        subscriber.close();
        send(session, topic, "deleted with it");
        back.unsubscribe("audit");
        assertThrows(InvalidDestinationException.class, () -> back.unsubscribe("audit"));
        expectOnly(back.createDurableConsumer(topic, "audit"));
    }

    @Test
    void newSelectorReplacesAnIdleSubscription() throws Exception {
        Session client = asClient().createSession();
        client.createDurableConsumer(topic, "audit").close();
        send(session, topic, "old");
        MessageConsumer replaced = client.createDurableConsumer(topic, "audit", "JMSPriority = 4", false);
        send(session, topic, "new");
        expectOnly(replaced, "new");
    }

    @Test
    void clientsKeepSubscriptionsOfOneNameApart() throws Exception {
        MessageConsumer first = asClient().createSession().createDurableConsumer(topic, "audit");
        MessageConsumer second = connect("jms.clientID=2" + name).createSession().createDurableConsumer(topic, "audit");
        send(session, topic, "a");
        expectOnly(first, "a");
        expectOnly(second, "a");
    }

    @ParameterizedTest
    @CsvSource({"false, false", "false, true", "true, false", "true, true"})
    void sharedSubscriptionDividesItsMessages(boolean durable, boolean clientId) throws Exception {
        Connection one = connect(NO_PREFETCH + (clientId ? "&jms.clientID=" + name : ""));
        Connection two = clientId ? one : connect(NO_PREFETCH);
        MessageConsumer first = share(one, durable);
        MessageConsumer second = share(two, durable);
        send(session, topic, numbers(4));
        expect(first, "0", 1);
        expect(second, "1", 1);
        first.close();
        expect(second, "2", 1);
        second.close();

        MessageConsumer later = share(one, durable);
        assertEquals(durable ? List.of("3") : List.of(), drain(later));
    }

    @Test
    void sharedSubscriptionInUseCanBeNeitherChangedNorDeleted() throws Exception {
        MessageConsumer holder = share(connect(""), true);
        assertThrows(JMSException.class, () -> session.createSharedDurableConsumer(topic, name, "a = 1"));
        assertThrows(JMSException.class, () -> session.unsubscribe(name));
        send(session, topic, "still there");
        expectOnly(holder, "still there");
        holder.close();
        session.unsubscribe(name);
        assertThrows(InvalidDestinationException.class, () -> session.unsubscribe(name));
    }

    private MessageConsumer share(Connection through, boolean durable) throws JMSException {
        Session own = through.createSession();
        return durable ? own.createSharedDurableConsumer(topic, name) : own.createSharedConsumer(topic, name);
    }
}
