package io.waypost.examples;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Topic;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** A publisher at server A reaches subscribers at A and at B. */
public final class FederatedTopicExample {
    public static void main(String[] arguments) throws NamingException {
        Context names = new InitialContext();
        Topic prices = (Topic) names.lookup("sales/MQueues/prices");
        // A server's name is a factory for its brokers alone; sales/MQueueFactory would pick any.
        ConnectionFactory serverA = (ConnectionFactory) names.lookup("sales/Servers/A");
        ConnectionFactory serverB = (ConnectionFactory) names.lookup("sales/Servers/B");

        try (JMSContext atA = serverA.createContext(); JMSContext atB = serverB.createContext()) {
            JMSConsumer subscriberAtA = atA.createConsumer(prices);
            JMSConsumer subscriberAtB = atB.createConsumer(prices);
            atA.createProducer().send(prices, "lemons 1.20");
            System.out.println("at A: " + subscriberAtA.receiveBody(String.class));
            System.out.println("at B: " + subscriberAtB.receiveBody(String.class));
        }
    }
}
