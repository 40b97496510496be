package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.waypost.harness.Relay;
import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class MessagesTest extends Feature {
    @ParameterizedTest
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void everyBodyTypeArrivesIntact(int mode) throws Exception {
        Queue queue = queue();
        Session session = session();
        byte[] severalFrames = new byte[3 << 20];
        new Random(1).nextBytes(severalFrames);
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(severalFrames);
        MapMessage map = session.createMapMessage();
        map.setChar("letter", 'é');
        map.setDouble("price", 2.5);
        StreamMessage stream = session.createStreamMessage();
        stream.writeLong(Long.MIN_VALUE);
        stream.writeString("end");
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryMode(mode);
        for (Message message : List.of(session.createTextMessage("grüße 🍋"), session.createTextMessage(null), bytes,
                map, stream, session.createObjectMessage(new ArrayList<>(List.of(1, 2))), session.createMessage())) {
            producer.send(message);
        }

        MessageConsumer consumer = session.createConsumer(queue);
        Message first = next(consumer);
        assertEquals("grüße 🍋", text(first));
        assertEquals(mode, first.getJMSDeliveryMode());
        assertNull(assertInstanceOf(TextMessage.class, next(consumer)).getText());
        assertArrayEquals(severalFrames, next(consumer).getBody(byte[].class));
        assertEquals(Map.of("letter", 'é', "price", 2.5), next(consumer).getBody(Map.class));
        StreamMessage read = (StreamMessage) next(consumer);
        assertEquals(Long.MIN_VALUE, read.readLong());
        assertEquals("end", read.readString());
        assertEquals(List.of(1, 2), ((ObjectMessage) next(consumer)).getObject());
        assertNull(next(consumer).getBody(String.class));
    }

    @Test
    void headersAndPropertiesAreThoseSent() throws Exception {
        Queue queue = queue();
        Session session = session();
        Map<String, Object> properties = Map.of("flag", true, "tiny", (byte) -1, "small", (short) 2, "number", 3,
                "big", Long.MAX_VALUE, "single", 1.5f, "precise", 2.5, "word", "ß", "JMSXGroupID", "g");
        Message sent = session.createTextMessage("x");
        for (Map.Entry<String, Object> property : properties.entrySet()) {
            sent.setObjectProperty(property.getKey(), property.getValue());
        }
        sent.setJMSCorrelationID("order-7");
        sent.setJMSType("invoice");
        sent.setJMSReplyTo(session.createTopic("replies"));
        session.createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 7, 600_000);

        Message got = next(session.createConsumer(queue));
        for (Map.Entry<String, Object> property : properties.entrySet()) {
            assertEquals(property.getValue(), got.getObjectProperty(property.getKey()));
        }
        assertEquals(headers(sent), headers(got));
        assertFalse(got.getJMSRedelivered());
        assertEquals(1, deliveryCount(got));
    }

    private static List<Object> headers(Message message) throws JMSException {
        return List.of(message.getJMSMessageID(), message.getJMSCorrelationID(), message.getJMSType(),
                message.getJMSReplyTo(), message.getJMSDestination(), message.getJMSPriority(),
                message.getJMSTimestamp(), message.getJMSExpiration(), message.getJMSDeliveryTime());
    }

    @Test
    void anonymousProducerReachesQueuesAndTopics() throws Exception {
        Queue queue = queue();
        Topic topic = topic();
        Session session = session();
        MessageConsumer subscriber = session.createConsumer(topic);
        MessageProducer producer = session.createProducer(null);
        producer.send(queue, session.createTextMessage("queued"));
        producer.send(topic, session.createTextMessage("published"));
        expect(session.createConsumer(queue), "queued");
        expect(subscriber, "published");
    }

    @Test
    void everyFormOfAddressNamesTheSameQueue() throws Exception {
        Queue queue = queue();
        Session session = session();
        send(session, queue, "full");
        send(session, session.createQueue(bareName(queue)), "bare");
        send(session, session.createQueue("queue://" + bareName(queue)), "prefixed");
        expect(session.createConsumer(queue), "full", "bare", "prefixed");
    }

    @Test
    void firstUseCreatesTheKindAskedFor() throws Exception {
        String name = unique("new topic");
        Session session = session();
        MessageConsumer subscriber = session.createConsumer(session.createTopic(name));
        send(session, session.createTopic(name), "first");
        expect(subscriber, "first");
        assertInstanceOf(Topic.class, domain.jndi().lookup("sales/MQueues/" + name));
        assertMentions(assertThrows(JMSException.class, () -> session.createProducer(session.createQueue(name))),
                name, "topic");
    }

    @Test
    void asynchronousSendsCompleteInOrder() throws Exception {
        Queue queue = queue();
        BlockingQueue<String> completed = new LinkedBlockingQueue<>();
        Session session = session();
        MessageProducer producer = session.createProducer(queue);
        for (String number : numbers(1, 200)) {
            producer.send(session.createTextMessage(number), new CompletionListener() {
                @Override
                public void onCompletion(Message message) {
                    completed.add(text(message));
                }

                @Override
                public void onException(Message message, Exception error) {
                    completed.add(error.toString());
                }
            });
        }
        for (String number : numbers(1, 200)) {
            assertEquals(number, next(completed));
        }
        expect(session.createConsumer(queue), numbers(1, 200));
    }

    @Test
    void sameDuplicateKeyIsDeliveredOnce() throws Exception {
        Queue queue = queue();
        Session session = session();
        MessageProducer producer = session.createProducer(queue);
        MessageConsumer consumer = session.createConsumer(queue);
        producer.send(message(session, "original", "duplicateKey", "k1"));
        expect(consumer, "original");
        producer.send(message(session, "again", "duplicateKey", "k1"));
        producer.send(message(session, "other", "duplicateKey", "k2"));
        expect(consumer, "other");
    }

    @Test
    void failoverResendIsDeliveredOnce() throws Exception {
        Queue queue = queue();
        Relay relay = closeLater(new Relay(url()));
        Session session = connectTo("failover:(" + relay.url() + ")", "failover.amqpOpenServerListAction=IGNORE")
                .createSession();
        MessageProducer producer = session.createProducer(queue);
        MessageConsumer consumer = session().createConsumer(queue);

        relay.loseReplies();
        FutureTask<Void> sending = new FutureTask<>(() -> {
            producer.send(session.createTextMessage("once"));
            producer.send(session.createTextMessage("after"));
            return null;
        });
        new Thread(sending).start();
        expect(consumer, "once");
        relay.cut();
        sending.get();
        expect(consumer, "after");
    }
}
