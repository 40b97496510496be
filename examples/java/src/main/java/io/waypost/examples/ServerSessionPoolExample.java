package io.waypost.examples;

import io.waypost.jndi.ServerSessionPoolFactory;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionConsumer;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.ServerSessionPool;
import jakarta.jms.Session;
import java.util.concurrent.CountDownLatch;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** One listener works through a queue on four threads. */
public final class ServerSessionPoolExample {
    private static final int ORDERS = 20;

    public static void main(String[] arguments) throws NamingException, JMSException, InterruptedException {
        Context names = new InitialContext();
        ConnectionFactory factory = (ConnectionFactory) names.lookup("sales/MQueueFactory");
        Queue orders = (Queue) names.lookup("sales/MQueues/orders");

        try (Connection connection = factory.createConnection()) {
            Session session = connection.createSession();
            MessageProducer producer = session.createProducer(orders);
            for (int number = 1; number <= ORDERS; number++) {
                producer.send(session.createTextMessage("order " + number));
            }

            CountDownLatch handled = new CountDownLatch(ORDERS);
            ServerSessionPool pool = ServerSessionPoolFactory.createQueueServerSessionPool(connection, 4,
                    order -> handled.countDown());
            ConnectionConsumer consumer = connection.createConnectionConsumer(orders, null, pool, 1);
            connection.start();
            handled.await();
            // This waits for the running listeners, and closes the pool too.
            consumer.close();
            System.out.println("handled " + ORDERS + " orders");
        }
    }
}
