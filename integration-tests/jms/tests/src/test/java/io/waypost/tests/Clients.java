package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.waypost.harness.Await;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.AfterEach;

/** What every test does with stock Qpid JMS; whatever it opens is closed after the test. */
abstract class Clients {
    static final long DEADLINE_MS = Await.DEADLINE.toMillis();
    private static final AtomicInteger NAMES = new AtomicInteger();

    private final List<AutoCloseable> opened = new CopyOnWriteArrayList<>();

    @AfterEach
    void closeAll() throws Exception {
        Collections.reverse(opened);
        for (AutoCloseable resource : opened) {
            resource.close();
        }
    }

    <T extends AutoCloseable> T closeLater(T resource) {
        opened.add(resource);
        return resource;
    }

    /** A started connection; options are those of a Qpid JMS URL. */
    Connection connectTo(String url, String... options) throws JMSException {
        List<String> all = new ArrayList<>(List.of("jms.sendTimeout=" + DEADLINE_MS,
                "jms.requestTimeout=" + DEADLINE_MS));
        all.addAll(List.of(options));
        return connect(new JmsConnectionFactory(url + "?" + String.join("&", all)));
    }

    Connection connect(ConnectionFactory factory) throws JMSException {
        Connection connection = closeLater(factory.createConnection());
        connection.start();
        return connection;
    }

    static String unique(String prefix) {
        return prefix + "." + NAMES.incrementAndGet();
    }

    /** The full size under {@code WAYPOST_FULL_SIZE=1}, and otherwise the reduced one. */
    static int size(int reduced, int full) {
        return "1".equals(System.getenv("WAYPOST_FULL_SIZE")) ? full : reduced;
    }

    /** The texts "first" to "last". */
    static List<String> numbers(int first, int last) {
        return IntStream.rangeClosed(first, last).mapToObj(Integer::toString).toList();
    }

    static void send(Session session, Destination destination, String... texts) throws JMSException {
        send(session, destination, List.of(texts));
    }

    static void send(Session session, Destination destination, List<String> texts) throws JMSException {
        try (MessageProducer producer = session.createProducer(destination)) {
            for (String text : texts) {
                producer.send(session.createTextMessage(text));
            }
        }
    }

    /** A text message with properties: names and values in turn. */
    static TextMessage message(Session session, String text, Object... properties) throws JMSException {
        TextMessage message = session.createTextMessage(text);
        for (int i = 0; i < properties.length; i += 2) {
            message.setObjectProperty((String) properties[i], properties[i + 1]);
        }
        return message;
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(DEADLINE_MS);
        assertNotNull(message, "no message came");
        return message;
    }

    static <T> T next(BlockingQueue<T> events) throws InterruptedException {
        T event = events.poll(DEADLINE_MS, TimeUnit.MILLISECONDS);
        assertNotNull(event, "nothing came");
        return event;
    }

    static String text(Message message) {
        try {
            return message.getBody(String.class);
        } catch (JMSException e) {
            throw new AssertionError(e);
        }
    }

    static int deliveryCount(Message message) throws JMSException {
        return message.getIntProperty("JMSXDeliveryCount");
    }

    static List<String> take(MessageConsumer consumer, int count) throws JMSException {
        List<String> texts = new ArrayList<>();
        while (texts.size() < count) {
            Message message = consumer.receive(DEADLINE_MS);
            assertNotNull(message, () -> "of " + count + " messages only these came: " + texts);
            texts.add(text(message));
        }
        return texts;
    }

    static void expect(MessageConsumer consumer, String... texts) throws JMSException {
        expect(consumer, List.of(texts));
    }

    /** Exactly these come, in this order. {@code receiveNoWait} asks the broker, so it needs no pause. */
    static void expect(MessageConsumer consumer, List<String> texts) throws JMSException {
        assertEquals(texts, take(consumer, texts.size()));
        Message more = consumer.receiveNoWait();
        assertNull(more, () -> "one more came: " + text(more));
    }

    static void assertMentions(Throwable error, String... words) {
        for (String word : words) {
            assertTrue(String.valueOf(error.getMessage()).contains(word), () -> "no " + word + " in: " + error);
        }
    }
}
