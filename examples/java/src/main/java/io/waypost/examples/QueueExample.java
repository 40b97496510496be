package io.waypost.examples;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** Sends one message to a queue and receives it, knowing only names. */
public final class QueueExample {
    public static void main(String[] arguments) throws NamingException {
        Context names = new InitialContext();
        ConnectionFactory factory = (ConnectionFactory) names.lookup("sales/MQueueFactory");
        Queue orders = (Queue) names.lookup("sales/MQueues/orders");

        try (JMSContext jms = factory.createContext()) {
            jms.createProducer().send(orders, "two crates of lemons");
            System.out.println(jms.createConsumer(orders).receiveBody(String.class));
        }
    }
}
