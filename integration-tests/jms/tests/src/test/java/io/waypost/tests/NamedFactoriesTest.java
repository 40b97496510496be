package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.waypost.harness.Await;
import io.waypost.harness.Domain;
import io.waypost.jndi.ServerSessionPoolFactory;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.qpid.jms.JmsConnection;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

class NamedFactoriesTest extends Clients {
    private final Domain domain = Shared.get().domain();

    private ConnectionFactory factory(String... settings) throws Exception {
        String name = unique("Batch factory");
        domain.admin(Stream.concat(Stream.of("factory", "create", name), Stream.of(settings)).toArray(String[]::new));
        return (ConnectionFactory) domain.jndi().lookup("sales/" + name);
    }

    private Queue queue() throws Exception {
        return new JmsQueue(domain.create("queue", unique("queue"), "A"));
    }

    /** Brokers hear of a new factory within moments; two connections in a row reach both of them. */
    private void awaitRefusal(ConnectionFactory factory, int mode, Callable<Queue> queue) throws Exception {
        AtomicInteger inARow = new AtomicInteger();
        Await.until("both brokers refuse", () -> {
            try (Connection connection = factory.createConnection()) {
                send(connection.createSession(mode), queue.call(), "against the policy");
                inARow.set(0);
                return false;
            } catch (JMSException refused) {
                return inARow.incrementAndGet() == 2;
            }
        });
    }

    @Test
    void clientIdAndPrefetchBecomeQpidOptions() throws Exception {
        String id = unique("client");
        JmsConnection connection = (JmsConnection) connect(factory("clientId=" + id, "prefetch=3"));
        assertEquals(id, connection.getClientID());
        assertEquals(3, connection.getPrefetchPolicy().getConfiguredPrefetch(null, new JmsQueue("q"), false, false));
    }

    @Test
    void brokersEnforceThePolicyOfTheFactoryNamed() throws Exception {
        Queue queue = queue();
        awaitRefusal(factory("transactions=refused"), Session.SESSION_TRANSACTED, () -> queue);
        awaitRefusal(factory("implicitCreation=false"), Session.AUTO_ACKNOWLEDGE, () -> new JmsQueue(unique("new")));
        ConnectionFactory strict = factory("transactions=required");
        awaitRefusal(strict, Session.AUTO_ACKNOWLEDGE, () -> queue);

        Queue fresh = queue();
        Session session = connect(strict).createSession(Session.SESSION_TRANSACTED);
        send(session, fresh, "allowed");
        session.commit();
        expect(session.createConsumer(fresh), "allowed");
    }

    @Test
    void withoutAcknowledgementAMessageComesAtMostOnce() throws Exception {
        Queue queue = queue();
        Session plain = connectTo(Shared.get().home().amqp()).createSession();
        send(plain, queue, "once");
        try (Connection connection = connect(factory("acknowledge=false"))) {
            expect(connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue), "once");
        }
        expect(plain.createConsumer(queue));
    }

    @Test
    void listenerThreadsSizesThePool() throws Exception {
        Queue queue = queue();
        Connection connection = connect(factory("listenerThreads=3"));
        CountDownLatch together = new CountDownLatch(3);
        CompletableFuture<Void> done = new CompletableFuture<>();
        connection.createConnectionConsumer(queue, null,
                ServerSessionPoolFactory.createQueueServerSessionPool(connection, message -> {
                    together.countDown();
                    done.join();
                }), 1);
        send(connection.createSession(), queue, numbers(1, 3));
        boolean met = together.await(DEADLINE_MS, TimeUnit.MILLISECONDS);
        done.complete(null);
        assertTrue(met);
    }
}
