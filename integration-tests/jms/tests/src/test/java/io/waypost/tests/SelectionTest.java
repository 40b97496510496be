package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class SelectionTest extends Feature {
    @Test
    void selectorsSeeWhatTheApplicationSees() throws Exception {
        List<String> matching = List.of("number = 035 AND number = 0x1d", "price = 7000. AND price = .7e4",
                "least = -9223372036854775808L", "$myProp = 'x'", "flag", "flag\f=\fTRUE",
                "number BETWEEN 20 AND 30", "word IN ('a', 'it''s 5%')", "word LIKE 'it_s %!%' ESCAPE '!'",
                "missing IS NULL", "missing = 1 OR flag", "NOT (missing = 1 AND NOT flag)", "tiny * 2 + 1 = 7",
                "JMSPriority = 6", "JMSDeliveryMode = 'PERSISTENT'", "JMSType = 'invoice'", "JMSTimestamp > 0",
                "JMSCorrelationID = 'order-7'", "JMSMessageID LIKE 'ID:%'", "JMSXGroupID IS NULL");
        List<String> failing = List.of("missing = 1", "NOT (missing = 1)", "missing NOT IN ('a')", "word = 5",
                "NUMBER = 29", "missing NOT LIKE 'x'", "JMSDeliveryMode = 'NON_PERSISTENT'", "number <> 29.0",
                "number NOT IN ('a')", "number NOT LIKE 'a'", "word NOT BETWEEN 1 AND 2", "word <> 5");
        Topic topic = topic();
        Session session = session();
        Map<String, MessageConsumer> consumers = new LinkedHashMap<>();
        for (String selector : Stream.concat(matching.stream(), failing.stream()).toList()) {
            consumers.put(selector, session.createConsumer(topic, selector));
        }
        MessageConsumer witness = session.createConsumer(topic);
        Message message = message(session, "x", "number", 29, "price", 7000.0, "least", Long.MIN_VALUE,
                "$myProp", "x", "flag", true, "word", "it's 5%", "tiny", (byte) 3);
        message.setJMSType("invoice");
        message.setJMSCorrelationID("order-7");
        session.createProducer(topic).send(message, DeliveryMode.PERSISTENT, 6, 0);
        next(witness);

        List<String> matched = new ArrayList<>();
        for (Map.Entry<String, MessageConsumer> consumer : consumers.entrySet()) {
            if (consumer.getValue().receiveNoWait() != null) {
                matched.add(consumer.getKey());
            }
        }
        assertEquals(matching, matched);
    }

    @Test
    void brokerRefusesAnInvalidSelector() throws Exception {
        Queue queue = queue();
        Topic topic = topic();
        Session session = session("jms.validateSelector=false");
        for (Destination destination : List.of(queue, topic)) {
            assertMentions(assertThrows(JMSException.class, () -> session.createConsumer(destination, "a = = 1")),
                    "selector");
        }
        expect(session.createConsumer(queue, "a = 1"));
    }

    @Test
    void selectorAndPriorityReachTheEndOfABacklog() throws Exception {
        Queue queue = queue();
        Session filler = session(Session.SESSION_TRANSACTED);
        MessageProducer producer = filler.createProducer(queue);
        for (String number : numbers(1, size(2000, 100_000))) {
            producer.send(message(filler, number, "kind", "video"));
        }
        producer.send(message(filler, "image", "kind", "image"));
        producer.send(filler.createTextMessage("urgent"), DeliveryMode.PERSISTENT, 9, 0);
        filler.commit();

        Session session = session(NO_PREFETCH);
        expect(session.createConsumer(queue, "kind = 'image'"), "image");
        assertEquals(List.of("urgent", "1", "2"), take(session.createConsumer(queue), 3));
    }

    @Test
    void higherPriorityComesFirstAndEqualPriorityKeepsOrder() throws Exception {
        Queue queue = queue();
        Session session = session();
        MessageProducer producer = session.createProducer(queue);
        for (String text : List.of("0a", "4a", "9a", "5a", "4b", "0b", "9b")) {
            producer.send(session.createTextMessage(text), DeliveryMode.PERSISTENT, text.charAt(0) - '0', 0);
        }
        expect(session.createConsumer(queue), "9a", "9b", "5a", "4a", "4b", "0a", "0b");
    }

    @Test
    void browserShowsWithoutTaking() throws Exception {
        Queue queue = queue();
        Session session = session("jms.prefetchPolicy.queueBrowserPrefetch=7");
        assertEquals(List.of(), browse(session.createBrowser(queue)));
        MessageProducer producer = session.createProducer(queue);
        for (int number = 1; number <= 30; number++) {
            producer.send(message(session, Integer.toString(number), "number", number));
        }
        QueueBrowser all = session.createBrowser(queue);
        assertEquals(numbers(1, 30), browse(all));
        assertEquals(numbers(1, 30), browse(all));
        assertEquals(numbers(28, 30), browse(session.createBrowser(queue, "number > 27")));
        assertEquals(numbers(1, 30), browse(session(NO_PREFETCH).createBrowser(queue)));
        assertEquals(1, deliveryCount(next(session.createConsumer(queue))));
    }

    private static List<String> browse(QueueBrowser browser) throws JMSException {
        Enumeration<?> messages = browser.getEnumeration();
        return Collections.list(messages).stream().map(message -> text((Message) message)).toList();
    }

    @Test
    void groupStaysWithOneConsumerUntilItLeaves() throws Exception {
        Queue queue = queue();
        Session session = session(NO_PREFETCH);
        MessageProducer producer = session.createProducer(queue);
        for (String text : List.of("a1", "a2", "b1", "a3", "b2")) {
            producer.send(message(session, text, "JMSXGroupID", text.substring(0, 1)));
        }
        MessageConsumer first = session(Session.CLIENT_ACKNOWLEDGE, NO_PREFETCH).createConsumer(queue);
        MessageConsumer second = connectTo(otherUrl(), NO_PREFETCH).createSession().createConsumer(queue);
        assertEquals(List.of("a1"), take(first, 1));
        expect(second, "b1", "b2");
        Message last = next(first);
        assertEquals("a2", text(last));
        last.acknowledge();
        first.close();
        expect(second, "a3");
    }
}
