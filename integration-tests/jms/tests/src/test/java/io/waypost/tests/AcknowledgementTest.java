package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AcknowledgementTest extends Feature {
    @ParameterizedTest
    @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE})
    void whatWasReceivedIsGoneAndThePrefetchedRestIsUnmarked(int mode) throws Exception {
        Queue queue = queue();
        send(session(), queue, numbers(1, 5));
        try (Connection connection = connect()) {
            assertEquals(numbers(1, 2), take(connection.createSession(mode).createConsumer(queue), 2));
        }
        MessageConsumer consumer = session().createConsumer(queue);
        Message third = next(consumer);
        assertEquals("3", text(third));
        assertFalse(third.getJMSRedelivered());
        expect(consumer, "4", "5");
    }

    @Test
    void closingAConsumerReturnsItsPrefetchInOrderAndUnmarked() throws Exception {
        Queue queue = queue();
        Session session = session();
        send(session, queue, numbers(1, 20));
        for (String number : numbers(1, 20)) {
            try (MessageConsumer consumer = session.createConsumer(queue)) {
                Message message = next(consumer);
                assertEquals(number, text(message));
                assertEquals(1, deliveryCount(message));
            }
        }
        expect(session.createConsumer(queue));
    }

    @Test
    void unacknowledgedMessagesComeBackMarked() throws Exception {
        Queue queue = queue();
        send(session(), queue, numbers(1, 3));
        try (Session session = session(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = session.createConsumer(queue);
            next(consumer).acknowledge();
            next(consumer);
        }
        MessageConsumer consumer = session().createConsumer(queue);
        Message second = next(consumer);
        assertEquals("2", text(second));
        assertTrue(second.getJMSRedelivered());
        assertEquals(2, deliveryCount(second));
        assertEquals(1, deliveryCount(next(consumer)));
    }

    @Test
    void acknowledgingAfterTheConsumerClosedCounts() throws Exception {
        Queue queue = queue();
        Session session = session(Session.CLIENT_ACKNOWLEDGE);
        send(session, queue, "1", "2");
        MessageConsumer consumer = session.createConsumer(queue);
        Message first = next(consumer);
        consumer.close();
        first.acknowledge();
        session.close();
        expect(session().createConsumer(queue), "2");
    }

    @Test
    void recoverReplaysWhatWasNotAcknowledged() throws Exception {
        Queue queue = queue();
        Session session = session(Session.CLIENT_ACKNOWLEDGE);
        send(session, queue, numbers(1, 3));
        MessageConsumer consumer = session.createConsumer(queue);
        next(consumer).acknowledge();
        expect(consumer, "2", "3");
        session.recover();
        Message again = next(consumer);
        assertEquals("2", text(again));
        assertTrue(again.getJMSRedelivered());
        next(consumer).acknowledge();
        session.close();
        expect(session().createConsumer(queue));
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1000})
    void pollsReturnWhenNothingIsThereOrNothingMatches(int prefetch) throws Exception {
        Queue queue = queue();
        Topic topic = topic();
        Session session = session("jms.prefetchPolicy.all=" + prefetch);
        for (Destination destination : List.of(queue, topic)) {
            try (MessageConsumer empty = session.createConsumer(destination)) {
                assertNull(empty.receiveNoWait());
                assertNull(empty.receive(100));
            }
            MessageConsumer choosy = session.createConsumer(destination, "kind = 'image'");
            send(session, destination, numbers(1, 10));
            assertNull(choosy.receiveNoWait());
            assertNull(choosy.receive(100));
            session.createProducer(destination).send(message(session, "match", "kind", "image"));
            expect(choosy, "match");
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1000})
    void receiveNoWaitFindsAMessageWhoseSendHasReturned(int prefetch) throws Exception {
        Session session = session("jms.prefetchPolicy.all=" + prefetch);
        for (Destination destination : List.of(queue(), topic())) {
            MessageConsumer consumer = session.createConsumer(destination);
            MessageProducer producer = session.createProducer(destination);
            for (String number : numbers(1, 20)) {
                producer.send(session.createTextMessage(number));
                Message message = consumer.receiveNoWait();
                assertNotNull(message, "message " + number + " of " + destination);
                assertEquals(number, text(message));
            }
        }
    }

    @Test
    void competingConsumersGetEachMessageOnce() throws Exception {
        Queue queue = queue();
        BlockingQueue<String> got = new LinkedBlockingQueue<>();
        Set<String> busy = ConcurrentHashMap.newKeySet();
        for (String url : List.of(url(), otherUrl())) {
            connectTo(url, "jms.prefetchPolicy.all=1").createSession().createConsumer(queue).setMessageListener(m -> {
                busy.add(url);
                got.add(text(m));
            });
        }
        send(session(), queue, numbers(1, 100));
        Set<String> seen = new HashSet<>();
        while (seen.size() < 100) {
            assertTrue(seen.add(next(got)));
        }
        assertEquals(2, busy.size());
    }
}
