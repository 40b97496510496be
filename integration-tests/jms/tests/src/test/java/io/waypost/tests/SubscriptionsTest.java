package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.List;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;

class SubscriptionsTest extends Feature {
    private final String clientId = "jms.clientID=" + unique("client");
    private final String name = unique("subscription");

    @Test
    void everySubscriberGetsWhatIsPublishedAfterItJoins() throws Exception {
        Topic topic = topic();
        Session session = session();
        send(session, topic, "unheard");
        MessageConsumer early = session.createConsumer(topic);
        send(session, topic, "1");
        MessageConsumer late = session().createConsumer(topic);
        MessageConsumer elsewhere = connectTo(otherUrl()).createSession().createConsumer(topic);
        send(session, topic, "2");
        expect(early, "1", "2");
        expect(late, "2");
        expect(elsewhere, "2");
    }

    @Test
    void noLocalSkipsOnlyItsOwnConnection() throws Exception {
        Topic topic = topic();
        Session session = session(clientId);
        MessageConsumer plain = session.createConsumer(topic, null, true);
        MessageConsumer durable = session.createDurableConsumer(topic, name, null, true);
        MessageConsumer all = session.createConsumer(topic);
        send(session, topic, "own");
        send(session(), topic, "foreign");
        expect(plain, "foreign");
        expect(durable, "foreign");
        expect(all, "own", "foreign");
    }

    @Test
    void durableSubscriptionCollectsWhileItsClientIsAway() throws Exception {
        Topic topic = topic();
        try (Connection connection = connect(clientId)) {
            connection.createSession().createDurableConsumer(topic, name, "wanted", false);
        }
        Session publisher = session();
        MessageProducer producer = publisher.createProducer(topic);
        producer.send(message(publisher, "1", "wanted", true));
        producer.send(message(publisher, "2", "wanted", false));
        producer.send(message(publisher, "3", "wanted", true));
        expect(connectTo(otherUrl(), clientId).createSession().createDurableConsumer(topic, name, "wanted", false),
                "1", "3");
    }

    @Test
    void changingSelectorOrTopicStartsAfresh() throws Exception {
        Topic first = topic();
        Topic second = new JmsTopic(domain.create("topic", unique("far"), "B"));
        Session session = session(clientId);
        session.createDurableConsumer(first, name).close();
        send(session, first, "for the old selector");
        try (MessageConsumer changed = session.createDurableConsumer(first, name, "TRUE", false)) {
            expect(changed);
        }
        send(session, first, "for the old topic");
        try (MessageConsumer moved = session.createDurableConsumer(second, name, "TRUE", false)) {
            send(session, second, "new");
            expect(moved, "new");
        }
        expect(session.createDurableConsumer(first, name, "TRUE", false));
    }

    @Test
    void anyBrokerUnsubscribes() throws Exception {
        Topic topic = topic();
        try (Connection connection = connectTo(otherUrl(), clientId)) {
            connection.createSession().createDurableConsumer(topic, name);
        }
        Session session = session(clientId);
        send(session, topic, "dropped with it");
        session.unsubscribe(name);
        assertThrows(InvalidDestinationException.class, () -> session.unsubscribe(name));
        expect(session.createDurableConsumer(topic, name));
    }

    @Test
    void subscribingAndUnsubscribingCanFollowAtOnce() throws Exception {
        Topic topic = topic();
        Session session = session(clientId);
        for (String number : numbers(1, 10)) {
            try (MessageConsumer consumer = session.createDurableConsumer(topic, name)) {
                send(session, topic, number, "left behind");
                assertEquals(number, text(next(consumer)));
            }
            session.unsubscribe(name);
        }
    }

    @Test
    void sharedSubscriptionDividesMessagesAndEndsWithItsLastConsumer() throws Exception {
        Topic topic = topic();
        Session here = session(NO_PREFETCH);
        MessageConsumer first = here.createSharedConsumer(topic, name);
        MessageConsumer second = connectTo(otherUrl(), NO_PREFETCH).createSession().createSharedConsumer(topic, name);
        send(here, topic, numbers(1, 4));
        assertEquals(List.of("1"), take(first, 1));
        assertEquals(List.of("2"), take(second, 1));
        first.close();
        assertEquals(List.of("3"), take(second, 1));
        second.close();
        expect(here.createSharedConsumer(topic, name));
    }

    @Test
    void sharedDurableSubscriptionOutlivesItsConsumersAndCannotBeChangedInUse() throws Exception {
        Topic topic = topic();
        Session here = session(NO_PREFETCH);
        Session there = connectTo(otherUrl(), NO_PREFETCH).createSession();
        here.createSharedDurableConsumer(topic, name).close();
        send(here, topic, "1", "2");
        try (MessageConsumer consumer = there.createSharedDurableConsumer(topic, name)) {
            assertEquals(List.of("1"), take(consumer, 1));
            assertThrows(JMSException.class, () -> here.unsubscribe(name));
            assertThrows(JMSException.class, () -> here.createSharedDurableConsumer(topic, name, "other"));
            expect(consumer, "2");
        }
        here.unsubscribe(name);
    }

    @Test
    void oneNameIsSeparateForEachClientAndKind() throws Exception {
        Topic topic = topic();
        Session named = session(clientId);
        Session anonymous = session();
        List<MessageConsumer> consumers = List.of(
                named.createSharedConsumer(topic, name), named.createSharedDurableConsumer(topic, name),
                anonymous.createSharedConsumer(topic, name), anonymous.createSharedDurableConsumer(topic, name),
                session(clientId + "b").createDurableConsumer(topic, name));
        send(named, topic, "for all");
        for (MessageConsumer consumer : consumers) {
            expect(consumer, "for all");
        }
    }

    @Test
    void clientIdIsExclusiveInTheDomainWhileConnected() throws Exception {
        Connection holder = connect(clientId);
        assertThrows(InvalidClientIDException.class, () -> connect(clientId));
        assertThrows(InvalidClientIDException.class, () -> connectTo(otherUrl(), clientId));
        holder.close();
        connectTo(otherUrl(), clientId).close();
        connect(clientId);
    }
}
