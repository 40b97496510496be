package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import java.util.List;
import org.apache.qpid.jms.JmsTemporaryQueue;
import org.junit.jupiter.api.Test;

class TemporaryDestinationsTest extends Feature {
    @Test
    void requestIsAnsweredFromAnotherBroker() throws Exception {
        Queue requests = queue();
        Session requester = session();
        Session responder = connectTo(otherUrl()).createSession();
        MessageConsumer incoming = responder.createConsumer(requests);
        for (Destination replies : List.of(requester.createTemporaryQueue(), requester.createTemporaryTopic())) {
            MessageConsumer answers = requester.createConsumer(replies);
            Message request = requester.createTextMessage("ping");
            request.setJMSReplyTo(replies);
            requester.createProducer(requests).send(request);

            Message received = next(incoming);
            Message reply = responder.createTextMessage("pong");
            reply.setJMSCorrelationID(received.getJMSMessageID());
            responder.createProducer(null).send(received.getJMSReplyTo(), reply);
            assertEquals(request.getJMSMessageID(), next(answers).getJMSCorrelationID());
        }
    }

    @Test
    void newQueueIsReachableAtOnceFromANewConnectionElsewhere() throws Exception {
        Session owner = session();
        for (String number : numbers(1, size(30, 1000))) {
            TemporaryQueue queue = owner.createTemporaryQueue();
            try (Connection sender = connectTo(otherUrl())) {
                send(sender.createSession(), queue, number);
            }
            try (MessageConsumer consumer = owner.createConsumer(queue)) {
                expect(consumer, number);
            }
            queue.delete();
        }
    }

    @Test
    void replyAfterTheOwnerClosedIsRefusedAndTheResponderCarriesOn() throws Exception {
        Connection owner = connect();
        // A copy, as from JMSReplyTo: the owner's own object knows when it has been deleted.
        Queue replies = new JmsTemporaryQueue(owner.createSession().createTemporaryQueue().getQueueName());
        Session responder = connectTo(otherUrl()).createSession();
        MessageProducer anonymous = responder.createProducer(null);
        anonymous.send(replies, responder.createTextMessage("in time"));
        owner.close();

        assertThrows(InvalidDestinationException.class,
                () -> anonymous.send(replies, responder.createTextMessage("late")));
        assertThrows(InvalidDestinationException.class, () -> responder.createProducer(replies));
        Queue queue = queue();
        anonymous.send(queue, responder.createTextMessage("still here"));
        expect(responder.createConsumer(queue), "still here");
    }

    @Test
    void queueOutlivesItsSessionButNotItsDeletion() throws Exception {
        Connection connection = connect();
        TemporaryQueue queue;
        try (Session session = connection.createSession()) {
            queue = session.createTemporaryQueue();
            send(session, queue, "kept");
        }
        try (MessageConsumer consumer = connection.createSession().createConsumer(queue)) {
            expect(consumer, "kept");
        }
        queue.delete();
        Session other = session();
        assertThrows(InvalidDestinationException.class,
                () -> other.createProducer(other.createQueue(queue.getQueueName())));
    }

    @Test
    void transactionCoversATemporaryQueueAndAStoredOne() throws Exception {
        Queue stored = queue();
        Session owner = session();
        TemporaryQueue temporary = owner.createTemporaryQueue();
        MessageConsumer consumer = owner.createConsumer(temporary);
        Session session = connectTo(otherUrl()).createSession(Session.SESSION_TRANSACTED);
        send(session, temporary, "reply");
        send(session, stored, "record");
        expect(consumer);
        session.commit();
        expect(consumer, "reply");
        expect(owner.createConsumer(stored), "record");
    }
}
