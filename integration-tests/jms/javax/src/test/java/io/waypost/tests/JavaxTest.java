package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.waypost.harness.Await;
import io.waypost.harness.Domain;
import io.waypost.jndi.ServerSessionPoolFactory;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import javax.jms.Message;
import javax.jms.Queue;
import javax.jms.QueueConnection;
import javax.jms.QueueConnectionFactory;
import javax.jms.QueueSession;
import javax.jms.Session;
import javax.naming.Context;
import org.junit.jupiter.api.Test;

/** The provider built for {@code javax.jms}, on Qpid JMS 1.x, used as a JMS 1.1 application would. */
class JavaxTest {
    @Test
    void lookupsTransactionsAndPoolsWork() throws Exception {
        try (Domain domain = new Domain()) {
            domain.broker("A", "Queues=orders");
            Context names = domain.jndi(Context.PROVIDER_URL, "", "OSAGENT_PORT", domain.locatorPort(),
                    "alias.jms/Factory", "sales/MQueueFactory?jms.clientID=legacy");
            Queue orders = (Queue) names.lookup("sales/MQueues/orders");
            try (QueueConnection connection =
                    ((QueueConnectionFactory) names.lookup("jms/Factory")).createQueueConnection()) {
                assertEquals("legacy", connection.getClientID());
                QueueSession session = connection.createQueueSession(true, Session.SESSION_TRANSACTED);
                session.createSender(orders).send(session.createTextMessage("dropped"));
                session.rollback();
                session.createSender(orders).send(session.createTextMessage("kept"));
                session.commit();

                CompletableFuture<Message> first = new CompletableFuture<>();
                connection.createConnectionConsumer(orders, null,
                        ServerSessionPoolFactory.createQueueServerSessionPool(connection, 1, first::complete), 1);
                connection.start();
                assertEquals("kept", first.get(Await.DEADLINE.toSeconds(), TimeUnit.SECONDS).getBody(String.class));
            }
        }
    }
}
