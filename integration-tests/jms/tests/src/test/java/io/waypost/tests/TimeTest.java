package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.waypost.harness.Await;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class TimeTest extends Feature {
    /** Qpid JMS would otherwise drop an expired message itself, and hide a broker that delivered it. */
    private static final String TRUSTING = "jms.localMessageExpiry=false";

    @Test
    void shortLivedMessageBehindALongLivedOneExpiresUnwatched() throws Exception {
        Queue queue = queue();
        Session session = session(TRUSTING);
        sendLongThenShortLived(session, queue);
        domain.awaitCount(queue.getQueueName(), "expired", 1);
        assertEquals(1, domain.count(queue.getQueueName(), "depth"));
        expect(session.createConsumer(queue), "ten minutes");
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void backlogOfAnAbsentOrIdleSubscriberExpires(boolean absent) throws Exception {
        Topic topic = topic();
        Session session = session(TRUSTING, NO_PREFETCH, "jms.clientID=" + unique("client"));
        MessageConsumer consumer = session.createDurableConsumer(topic, "prices");
        if (absent) {
            consumer.close();
        }
        sendLongThenShortLived(session, topic);
        domain.awaitCount(topic.getTopicName(), "expired", 1);
        expect(absent ? session.createDurableConsumer(topic, "prices") : consumer, "ten minutes");
    }

    @Test
    void plainSubscriberWithoutCreditGetsNothingExpired() throws Exception {
        Topic topic = topic();
        Session session = session(TRUSTING, NO_PREFETCH);
        MessageConsumer consumer = session.createConsumer(topic);
        long expiry = sendLongThenShortLived(session, topic);
        Await.until("the message has expired", () -> System.currentTimeMillis() > expiry + 100);
        expect(consumer, "ten minutes");
    }

    private static long sendLongThenShortLived(Session session, Destination destination) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        producer.send(session.createTextMessage("ten minutes"), DeliveryMode.PERSISTENT, 4, 600_000);
        Message brief = session.createTextMessage("one second");
        producer.send(brief, DeliveryMode.PERSISTENT, 4, 1000);
        return brief.getJMSExpiration();
    }

    @Test
    void expiredMessageIsKeptWhenItAsks() throws Exception {
        Queue dead = queue();
        Queue queue = queue(deadQueue(dead), "defaultTimeToLive=1");
        Session session = session();
        MessageProducer producer = session.createProducer(queue);
        producer.send(message(session, "forgotten"));
        producer.send(message(session, "kept", "StoreWhenDead", true));
        expect(session.createConsumer(dead), "kept");
    }

    @Test
    void delayedMessageIsOvertakenAndNeverEarly() throws Exception {
        for (Destination destination : List.of(queue(), topic())) {
            Session session = session();
            MessageConsumer consumer = session.createConsumer(destination);
            MessageProducer producer = session.createProducer(destination);
            producer.setDeliveryDelay(600_000);
            producer.send(session.createTextMessage("much later"));
            producer.setDeliveryDelay(0);
            producer.send(session.createTextMessage("now"));
            producer.setDeliveryDelay(2000);
            producer.send(session.createTextMessage("soon"));

            assertEquals("now", text(next(consumer)));
            Message soon = next(consumer);
            assertEquals("soon", text(soon));
            // The margin is for applications that count the delay from the return of the send.
            assertTrue(System.currentTimeMillis() >= soon.getJMSDeliveryTime() + 100);
            expect(consumer);
        }
    }

    @Test
    void delayHoldsInsideATransaction() throws Exception {
        Queue queue = queue();
        Session session = session(Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(queue);
        producer.setDeliveryDelay(600_000);
        producer.send(session.createTextMessage("much later"));
        producer.setDeliveryDelay(200);
        producer.send(session.createTextMessage("soon"));
        session.commit();
        expect(session.createConsumer(queue), "soon");
    }
}
