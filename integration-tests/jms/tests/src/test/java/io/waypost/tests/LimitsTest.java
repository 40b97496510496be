package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;

class LimitsTest extends Feature {
    @Test
    void fullQueueStopsOnlyItsProducers() throws Exception {
        Queue full = queue("maxMessages=2");
        Queue other = queue();
        Connection connection = connect("amqp.idleTimeout=4000");
        Session sender = connection.createSession();
        send(sender, full, "1", "2");
        FutureTask<Void> blocked = new FutureTask<>(() -> {
            send(sender, full, "3");
            return null;
        });
        new Thread(blocked).start();

        // Silent for longer than the idle timeout, the connection lives on heartbeats alone.
        Session session = connection.createSession();
        MessageConsumer consumer = session.createConsumer(other);
        assertNull(consumer.receive(4500));
        send(session, other, "unhindered");
        expect(consumer, "unhindered");
        assertFalse(blocked.isDone());

        expect(session.createConsumer(full), "1", "2", "3");
        blocked.get();
    }

    @Test
    void rejectingQueueNamesItsLimit() throws Exception {
        Queue queue = queue("maxMessages=1", "overflow=reject");
        Session session = session();
        send(session, queue, "1");
        assertMentions(assertThrows(ResourceAllocationException.class, () -> send(session, queue, "2")),
                bareName(queue), "maxMessages");
        expect(session.createConsumer(queue), "1");
    }

    @Test
    void droppedOldestMessageIsDeadNotLost() throws Exception {
        Queue dead = queue();
        Queue queue = queue("maxMessages=2", "overflow=drop-oldest", deadQueue(dead));
        Session session = session();
        send(session, queue, numbers(1, 3));
        expect(session.createConsumer(dead), "1");
        expect(session.createConsumer(queue), "2", "3");
    }

    @Test
    void deliveryPausesAtMaxUnacked() throws Exception {
        Queue queue = queue("maxUnacked=2");
        Session session = session(Session.CLIENT_ACKNOWLEDGE);
        send(session, queue, numbers(1, 3));
        MessageConsumer consumer = session.createConsumer(queue);
        Message first = next(consumer);
        expect(consumer, "2");
        first.acknowledge();
        expect(consumer, "3");
    }
}
