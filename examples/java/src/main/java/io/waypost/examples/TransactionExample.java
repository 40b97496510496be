package io.waypost.examples;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** Takes an order and sends its invoice as one step, wherever the two queues live. */
public final class TransactionExample {
    public static void main(String[] arguments) throws NamingException {
        Context names = new InitialContext();
        ConnectionFactory factory = (ConnectionFactory) names.lookup("sales/MQueueFactory");
        Queue orders = (Queue) names.lookup("sales/MQueues/orders");

        try (JMSContext jms = factory.createContext(JMSContext.SESSION_TRANSACTED)) {
            Queue invoices = jms.createQueue("invoices");
            jms.createProducer().send(orders, "order 7");
            jms.commit();

            JMSConsumer clerk = jms.createConsumer(orders);
            jms.createProducer().send(invoices, "wrong invoice for " + clerk.receiveBody(String.class));
            // The invoice is never seen, and the order comes back.
            jms.rollback();
            jms.createProducer().send(invoices, "invoice for " + clerk.receiveBody(String.class));
            jms.commit();

            System.out.println(jms.createConsumer(invoices).receiveBody(String.class));
            jms.commit();
        }
    }
}
