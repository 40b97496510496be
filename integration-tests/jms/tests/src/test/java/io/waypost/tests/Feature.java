package io.waypost.tests;

import io.waypost.harness.Domain;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.io.IOException;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.EnumSource;

/** Each test of a subclass runs twice: with its clients at the destinations' home, and at a gateway. */
@ParameterizedClass
@EnumSource(Feature.Route.class)
abstract class Feature extends Clients {
    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";

    enum Route { HOME, GATEWAY }

    final Domain domain = Shared.get().domain();

    @Parameter
    Route route;

    @AfterEach
    void noServerPanicked() throws IOException {
        domain.assertNoPanic();
    }

    String url() {
        return (route == Route.HOME ? Shared.get().home() : Shared.get().gateway()).amqp();
    }

    /** The broker that {@link #url} is not. */
    String otherUrl() {
        return (route == Route.HOME ? Shared.get().gateway() : Shared.get().home()).amqp();
    }

    Connection connect(String... options) throws JMSException {
        return connectTo(url(), options);
    }

    /** An auto-acknowledging session on a connection of its own. */
    Session session(String... options) throws JMSException {
        return connect(options).createSession();
    }

    Session session(int mode, String... options) throws JMSException {
        return connect(options).createSession(mode);
    }

    Queue queue(String... settings) throws Exception {
        return new JmsQueue(domain.create("queue", unique("queue"), "A", settings));
    }

    Topic topic(String... settings) throws Exception {
        return new JmsTopic(domain.create("topic", unique("topic"), "A", settings));
    }

    /** The setting that sends dead messages to this queue. */
    static String deadQueue(Queue dead) throws JMSException {
        return "deadQueue=" + bareName(dead);
    }

    static String bareName(Queue queue) throws JMSException {
        return queue.getQueueName().replace("sales/MQueues/", "");
    }
}
