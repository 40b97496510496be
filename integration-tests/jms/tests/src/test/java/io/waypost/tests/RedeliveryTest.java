package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.waypost.harness.Relay;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class RedeliveryTest extends Feature {
    @Test
    void listenerThatAlwaysThrowsEndsInTheDeadQueue() throws Exception {
        Queue dead = queue();
        Queue queue = queue(deadQueue(dead), "redeliveryLimit=3", "redeliveryDelay=0");
        AtomicInteger calls = new AtomicInteger();
        session().createConsumer(queue).setMessageListener(message -> {
            calls.incrementAndGet();
            throw new IllegalArgumentException("cannot handle it");
        });
        Session session = session();
        send(session, queue, "poison");

        Message message = next(session.createConsumer(dead));
        assertEquals("poison", text(message));
        assertEquals(4, calls.get());
        assertTrue(message.getStringProperty("DeadOrigin").endsWith(bareName(queue)));
        for (String property : List.of("DeadReason", "DeadCount", "DeadTime")) {
            assertTrue(message.propertyExists(property), property);
        }
        domain.awaitCount(queue.getQueueName(), "depth", 0);
    }

    @Test
    void rollbacksEndInTheSystemsDeadQueueAtTheHome() throws Exception {
        Queue queue = queue("redeliveryLimit=1");
        Session session = session(Session.SESSION_TRANSACTED);
        send(session(), queue, "poison");
        MessageConsumer consumer = session.createConsumer(queue);
        for (int count = 1; count <= 2; count++) {
            assertEquals(count, deliveryCount(next(consumer)));
            session.rollback();
        }
        Queue dead = (Queue) domain.jndi().lookup("sales/Servers/A/SYSTEM_DEADMESSAGES_QUEUE");
        expect(session().createConsumer(dead, "DeadOrigin LIKE '%" + bareName(queue) + "'"), "poison");
        expect(consumer);
    }

    @Test
    void rejectedMessageIsDeadAtOnce() throws Exception {
        Queue dead = queue();
        Queue queue = queue(deadQueue(dead));
        Session session = session(Session.CLIENT_ACKNOWLEDGE);
        send(session, queue, "unreadable");
        Message message = next(session.createConsumer(queue));
        message.setIntProperty("JMS_AMQP_ACK_TYPE", 2);
        message.acknowledge();
        expect(session.createConsumer(dead), "unreadable");
    }

    @Test
    void messageWaitingOutItsDelayIsOvertakenButNotWithinItsGroup() throws Exception {
        Queue queue = queue("redeliveryDelay=600");
        Session session = session(Session.SESSION_TRANSACTED, NO_PREFETCH);
        MessageProducer producer = session.createProducer(queue);
        producer.send(message(session, "failing", "JMSXGroupID", "a"));
        producer.send(message(session, "same group", "JMSXGroupID", "a"));
        producer.send(message(session, "free"));
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue);
        assertEquals("failing", text(next(consumer)));
        session.rollback();
        expect(consumer, "free");
    }

    @Test
    void droppedSocketsKillNothingHealthy() throws Exception {
        Queue dead = queue();
        Queue queue = queue(deadQueue(dead));
        send(session(), queue, numbers(1, 100));
        Relay relay = closeLater(new Relay(url()));
        for (String number : numbers(1, 30)) {
            Session session = connectTo(relay.url(), "jms.prefetchPolicy.all=100")
                    .createSession(Session.SESSION_TRANSACTED);
            assertEquals(number, text(next(session.createConsumer(queue))));
            session.commit();
            relay.cut();
            domain.awaitCount(queue.getQueueName(), "consumers", 0);
        }
        expect(session().createConsumer(queue), numbers(31, 100));
        expect(session().createConsumer(dead));
    }
}
