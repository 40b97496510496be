package io.waypost.examples;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.TemporaryQueue;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** A requester gets its answer on a temporary queue, whichever broker the responder uses. */
public final class RequestReplyExample {
    public static void main(String[] arguments) throws NamingException, JMSException {
        ConnectionFactory factory = (ConnectionFactory) new InitialContext().lookup("sales/MQueueFactory");

        try (JMSContext requester = factory.createContext(); JMSContext responder = factory.createContext()) {
            // First use creates the queue, in the factory's domain.
            Queue quotes = requester.createQueue("quotes");
            TemporaryQueue replies = requester.createTemporaryQueue();
            requester.createProducer().setJMSReplyTo(replies).send(quotes, "lemons");

            Message request = responder.createConsumer(quotes).receive();
            responder.createProducer().setJMSCorrelationID(request.getJMSMessageID())
                    .send(request.getJMSReplyTo(), request.getBody(String.class) + " cost 1.20");

            System.out.println(requester.createConsumer(replies).receiveBody(String.class));
        }
    }
}
