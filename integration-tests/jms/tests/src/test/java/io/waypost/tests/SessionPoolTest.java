package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.waypost.harness.Await;
import io.waypost.jndi.ServerSessionPoolFactory;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionConsumer;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.ServerSessionPool;
import jakarta.jms.Topic;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Test;

class SessionPoolTest extends Feature {
    @Test
    void listenerRunsOnAsManyThreadsAsThePoolHas() throws Exception {
        Topic topic = topic();
        Connection connection = connect();
        CyclicBarrier together = new CyclicBarrier(3);
        Set<Thread> threads = ConcurrentHashMap.newKeySet();
        BlockingQueue<String> handled = new LinkedBlockingQueue<>();
        ServerSessionPool pool = ServerSessionPoolFactory.createTopicServerSessionPool(connection, 3, message -> {
            threads.add(Thread.currentThread());
            try {
                together.await();
                handled.add(text(message));
            } catch (Exception e) {
                handled.add(e.toString());
            }
        });
        ConnectionConsumer consumer = connection.createConnectionConsumer(topic, null, pool, 1);
        send(session(), topic, numbers(1, 30));
        Set<String> seen = new HashSet<>();
        for (int i = 0; i < 30; i++) {
            seen.add(next(handled));
        }
        assertEquals(Set.copyOf(numbers(1, 30)), seen);
        assertEquals(3, threads.size());

        consumer.close();
        assertMentions(assertThrows(JMSException.class, pool::getServerSession), "closed");
        Await.until("the pool's threads have ended", () -> threads.stream().noneMatch(Thread::isAlive));
    }

    @Test
    void messageComesAgainWhenTheListenerThrows() throws Exception {
        Queue queue = queue();
        Connection connection = connect();
        AtomicInteger calls = new AtomicInteger();
        BlockingQueue<Message> handled = new LinkedBlockingQueue<>();
        connection.createConnectionConsumer(queue, null,
                ServerSessionPoolFactory.createQueueServerSessionPool(connection, message -> {
                    if (calls.incrementAndGet() == 1) {
                        throw new AssertionError("an Error, not an Exception");
                    }
                    handled.add(message);
                }), 1);
        send(session(), queue, "job");
        assertEquals(2, deliveryCount(next(handled)));
    }

    @Test
    void closingABusyConsumerLosesAndDoublesNothing() throws Exception {
        Queue queue = queue();
        send(session(), queue, numbers(1, 200));
        Connection connection = connect();
        BlockingQueue<String> handled = new LinkedBlockingQueue<>();
        ConnectionConsumer consumer = connection.createConnectionConsumer(queue, null,
                ServerSessionPoolFactory.createQueueServerSessionPool(connection, 1, message -> {
                    handled.add(text(message));
                    LockSupport.parkNanos(5_000_000);
                }), 1);
        assertEquals("1", next(handled));
        consumer.close();
        connection.close();
        expect(session().createConsumer(queue), numbers(handled.size() + 2, 200));
    }
}
