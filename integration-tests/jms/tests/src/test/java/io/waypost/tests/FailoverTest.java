package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.waypost.harness.Domain;
import io.waypost.harness.Server;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.net.URI;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.naming.NamingException;
import org.apache.qpid.jms.JmsConnection;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Connections from a looked-up factory outlive brokers and the naming service. */
class FailoverTest extends Clients {
    private Domain domain;

    @BeforeEach
    void start() throws Exception {
        domain = closeLater(new Domain());
    }

    private ConnectionFactory factory(String name) throws NamingException {
        return (ConnectionFactory) domain.jndi().lookup(name);
    }

    private static int port(Connection connection) {
        return ((JmsConnection) connection).getConnectedURI().getPort();
    }

    @Test
    void connectionsSpreadAndMoveOnWithoutTheNamingService() throws Exception {
        domain.broker("A");
        Server gateway = domain.broker("B");
        Queue queue = new JmsQueue(domain.create("queue", "orders", "A"));
        ConnectionFactory factory = factory("sales/MQueueFactory");
        List<Connection> connections = List.of(connect(factory), connect(factory));
        assertNotEquals(port(connections.get(0)), port(connections.get(1)));
        Session session = connections.stream().filter(c -> port(c) == URI.create(gateway.amqp()).getPort())
                .findFirst().orElseThrow().createSession();
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("before"));

        domain.naming().kill();
        gateway.kill();
        producer.send(session.createTextMessage("after"));
        expect(connect(factory).createSession().createConsumer(queue), "before", "after");
    }

    @Test
    void brokerThatReturnsOnAnotherPortIsFound() throws Exception {
        Server broker = domain.broker("A");
        Queue queue = new JmsQueue(domain.create("queue", "orders", "A"));
        ConnectionFactory unused = factory("sales/MQueueFactory");
        Session session = connect(factory("sales/MQueueFactory")).createSession();
        send(session, queue, "before");

        broker.stop();
        assertThrows(JMSException.class, unused::createConnection);
        ConnectionFactory empty = factory("sales/MQueueFactory");
        assertMentions(assertThrows(JMSException.class, empty::createConnection), "no live broker");
        broker.startElsewhere();

        send(session, queue, "after");
        send(connect(unused).createSession(), queue, "new connection");
        expect(connect(empty).createSession().createConsumer(queue), "before", "after", "new connection");
    }

    @Test
    void withoutFailoverALostConnectionIsReported() throws Exception {
        Server broker = domain.broker("A");
        domain.admin("factory", "create", "Once", "failover=false");
        BlockingQueue<JMSException> failures = new LinkedBlockingQueue<>();
        Connection connection = connect(factory("sales/Once"));
        connection.setExceptionListener(failures::add);
        broker.kill();
        next(failures);
        assertThrows(JMSException.class, connection::createSession);
    }

    @Test
    void anotherDomainsQueueWorksFromOurBroker() throws Exception {
        domain.broker("A");
        domain.brokerOf("billing", domain.namingUrl(), "A", "Queues=invoices");
        Queue invoices = (Queue) domain.jndi().lookup("billing/MQueues/invoices");
        send(connect(factory("sales/MQueueFactory")).createSession(), invoices, "across");
        Session billing = connect(factory("billing/MQueueFactory")).createSession();
        expect(billing.createConsumer(billing.createQueue("invoices")), "across");
    }
}
