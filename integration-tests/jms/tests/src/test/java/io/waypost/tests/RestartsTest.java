package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.waypost.harness.Await;
import io.waypost.harness.Domain;
import io.waypost.harness.Relay;
import io.waypost.harness.Server;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.FutureTask;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Brokers die and return. The tests share a domain, and leave both of its brokers running. */
class RestartsTest extends Clients {
    private static Domain domain;
    private static Server home;
    private static Server gateway;

    @BeforeAll
    static void start() throws Exception {
        domain = new Domain();
        home = domain.broker("A");
        gateway = domain.broker("B");
    }

    @AfterAll
    static void stop() throws IOException {
        domain.close();
    }

    private Session at(Server broker, String... options) throws JMSException {
        return connectTo(broker.amqp(), options).createSession();
    }

    private static Queue queue(String... settings) throws Exception {
        return new JmsQueue(domain.create("queue", unique("queue"), "A", settings));
    }

    @Test
    void acceptedMessagesSurviveAKillAndClientsOfTheOtherBrokerCarryOn() throws Exception {
        Queue orders = queue();
        Topic prices = new JmsTopic(domain.create("topic", "prices", "B"));
        Session atA = at(home);
        Session atB = at(gateway);
        MessageConsumer subscriberAtA = atA.createConsumer(prices);
        MessageConsumer subscriberAtB = atB.createConsumer(prices);
        MessageProducer producerAtB = atB.createProducer(orders);
        send(atA, prices, "from A");
        expect(subscriberAtA, "from A");
        expect(subscriberAtB, "from A");
        send(atA, orders, numbers(1, 50));
        send(atB, orders, numbers(51, 100));

        home.kill();
        send(atB, prices, "while A is down");
        expect(subscriberAtB, "while A is down");
        MessageConsumer waiting = atB.createConsumer(orders);
        assertNull(waiting.receiveNoWait());
        home.start();

        producerAtB.send(atB.createTextMessage("101"));
        expect(waiting, numbers(1, 101));
    }

    @Test
    void queueIsConsumedThroughOneBrokerThenTheOther() throws Exception {
        Queue queue = queue();
        send(at(home), queue, numbers(1, 100));
        try (Connection connection = connectTo(gateway.amqp())) {
            assertEquals(numbers(1, 50), take(connection.createSession().createConsumer(queue), 50));
        }
        expect(at(home).createConsumer(queue), numbers(51, 100));
    }

    @Test
    void durableSubscriptionIsConsumedThroughOneBrokerThenTheOther() throws Exception {
        Topic topic = new JmsTopic(domain.create("topic", unique("topic"), "A"));
        String client = "jms.clientID=" + unique("client");
        try (Connection connection = connectTo(gateway.amqp(), client)) {
            MessageConsumer consumer = connection.createSession().createDurableConsumer(topic, "news");
            send(at(home), topic, numbers(1, 100));
            assertEquals(numbers(1, 50), take(consumer, 50));
        }
        try (Connection connection = connectTo(home.amqp(), client)) {
            assertEquals(numbers(51, 75), take(connection.createSession().createDurableConsumer(topic, "news"), 25));
        }
        home.kill();
        home.start();
        expect(at(home, client).createDurableConsumer(topic, "news"), numbers(76, 100));
    }

    @Test
    void onlyCommittedWorkSurvivesAKill() throws Exception {
        Queue in = queue();
        Queue out = queue();
        send(at(home), in, "1", "2");
        Session session = connectTo(home.amqp()).createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(in);
        send(session, out, text(next(consumer)));
        session.commit();
        send(session, out, text(next(consumer)));
        home.kill();
        home.start();

        Session after = at(home);
        Message back = next(after.createConsumer(in));
        assertEquals("2", text(back));
        assertTrue(back.getJMSRedelivered());
        expect(after.createConsumer(out), "1");
    }

    @Test
    void restartingTheHomeUnderLoadLosesAndDoublesNothing() throws Exception {
        Queue queue = queue();
        Queue unread = queue();
        BlockingQueue<String> received = new LinkedBlockingQueue<>();
        at(gateway).createConsumer(queue).setMessageListener(message -> received.add(text(message)));
        Session session = at(gateway);
        AtomicInteger sent = new AtomicInteger();
        AtomicBoolean enough = new AtomicBoolean();
        FutureTask<Void> sending = new FutureTask<>(() -> {
            MessageProducer producer = session.createProducer(queue);
            MessageProducer anonymous = session.createProducer(null);
            while (!enough.get() && sent.get() < 100_000) {
                Message message = session.createTextMessage(Integer.toString(sent.get() + 1));
                producer.send(message);
                anonymous.send(unread, message);
                sent.incrementAndGet();
            }
            return null;
        });
        new Thread(sending).start();
        for (int restart = 0; restart <= 3; restart++) {
            int goal = sent.get() + 50;
            Await.until("sends go on", () -> sent.get() >= goal || sending.isDone());
            if (restart == 1) {
                home.stop();
                home.start();
            } else if (restart < 3) {
                home.kill();
                home.start();
            }
        }
        enough.set(true);
        sending.get();

        expect(session.createConsumer(unread), numbers(1, sent.get()));
        // A kill may forget acknowledgements, so the consumer that ran all along may see repeats.
        Set<String> firstSeen = new LinkedHashSet<>();
        while (firstSeen.size() < sent.get()) {
            firstSeen.add(next(received));
        }
        assertEquals(numbers(1, sent.get()), List.copyOf(firstSeen));
    }

    @Test
    void onlyTheMessageThatKillsItsConsumerDiesAcrossRestarts() throws Exception {
        String deadName = unique("dead");
        Queue dead = new JmsQueue(domain.create("queue", deadName, "A"));
        Queue queue = queue("deadQueue=" + deadName, "redeliveryLimit=2", "redeliveryDelay=0");
        send(at(home), queue, numbers(1, 10));
        Relay relay = closeLater(new Relay(home.amqp()));
        List<String> handled = new ArrayList<>();
        int crashes = 0;
        while (handled.size() < 9) {
            Session session = connectTo(relay.url()).createSession(Session.SESSION_TRANSACTED);
            MessageConsumer consumer = session.createConsumer(queue);
            while (handled.size() < 9) {
                String text = text(next(consumer));
                if (text.equals("3")) {
                    assertTrue(++crashes <= 3, "restarts made the broker forget its strikes");
                    relay.cut();
                    domain.awaitCount(queue.getQueueName(), "consumers", 0);
                    home.stop();
                    home.start();
                    break;
                }
                session.commit();
                handled.add(text);
            }
        }
        assertEquals(3, crashes);
        assertEquals(List.of("1", "2", "4", "5", "6", "7", "8", "9", "10"), handled);
        expect(at(home).createConsumer(dead), "3");
    }
}
