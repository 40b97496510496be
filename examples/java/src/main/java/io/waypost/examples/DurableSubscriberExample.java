package io.waypost.examples;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Topic;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** A durable subscription keeps what is published while its subscriber is away. */
public final class DurableSubscriberExample {
    public static void main(String[] arguments) throws NamingException {
        Context names = new InitialContext();
        ConnectionFactory factory = (ConnectionFactory) names.lookup("sales/MQueueFactory");
        Topic prices = (Topic) names.lookup("sales/MQueues/prices");

        try (JMSContext shop = factory.createContext()) {
            shop.setClientID("shop");
            shop.createDurableConsumer(prices, "price list");
        }
        try (JMSContext market = factory.createContext()) {
            market.createProducer().send(prices, "limes 0.90");
        }
        try (JMSContext shop = factory.createContext()) {
            shop.setClientID("shop");
            try (JMSConsumer subscriber = shop.createDurableConsumer(prices, "price list")) {
                System.out.println("while away: " + subscriber.receiveBody(String.class));
            }
            shop.unsubscribe("price list");
        }
    }
}
