package io.waypost.jndi;

import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.QueueConnection;
import jakarta.jms.TopicConnection;
import java.net.URI;
import java.net.URISyntaxException;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import java.util.stream.Collectors;
import javax.naming.Context;
import javax.naming.NamingException;
import javax.naming.Reference;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.provider.Provider;
import org.apache.qpid.jms.provider.failover.FailoverProvider;
import org.apache.qpid.jms.util.PropertyUtil;

/** Qpid JMS's factory, whose list of brokers follows the naming service. */
@SuppressWarnings("serial") // It is serialised as the stock factory; see writeReplace.
final class DomainConnectionFactory extends JmsConnectionFactory {
    /** The {@code listenerThreads} of the factory that made each connection. */
    private static final Map<Connection, Integer> LISTENER_THREADS = Collections.synchronizedMap(new WeakHashMap<>());

    private final Brokers brokers;
    private final int listenerThreads;
    private final String madeUrl;

    DomainConnectionFactory(Brokers brokers, Map<String, String> options, int listenerThreads, Settings settings,
            Tls tls) throws URISyntaxException {
        this.brokers = brokers;
        this.listenerThreads = listenerThreads;
        setUsername(settings.get(Context.SECURITY_PRINCIPAL));
        setPassword(settings.password(Context.SECURITY_CREDENTIALS));
        if (tls.context() != null) {
            setSslContext(tls.context());
        }
        setRemoteURI(failover(brokers.known(), PropertyUtil.createQueryString(options)));
        madeUrl = getRemoteURI();
    }

    static int listenerThreads(Connection connection) {
        return LISTENER_THREADS.getOrDefault(connection, 1);
    }

    @Override
    public Connection createConnection(String user, String password) throws JMSException {
        return connect(() -> super.createConnection(user, password));
    }

    @Override
    public QueueConnection createQueueConnection(String user, String password) throws JMSException {
        return connect(() -> super.createQueueConnection(user, password));
    }

    @Override
    public TopicConnection createTopicConnection(String user, String password) throws JMSException {
        return connect(() -> super.createTopicConnection(user, password));
    }

    private interface Connecting<T> {
        T connect() throws JMSException;
    }

    private <T extends Connection> T connect(Connecting<T> connecting) throws JMSException {
        List<URI> tried = brokers.known();
        T connection;
        try {
            connection = connecting.connect();
        } catch (JMSSecurityException | InvalidClientIDException refused) {
            throw refused;
        } catch (JMSException unreachable) {
            // Every broker that we knew may have moved.
            brokers.refresh();
            if (tried.containsAll(brokers.known())) {
                throw unreachable;
            }
            connection = connecting.connect();
        }
        LISTENER_THREADS.put(connection, listenerThreads);
        return connection;
    }

    @Override
    protected Provider createProvider(URI configured) throws Exception {
        if (!madeUrl.equals(configured.toString())) {
            // The application has set a URL of its own.
            return super.createProvider(configured);
        }
        List<URI> order = brokers.forNewConnection();
        if (order.isEmpty()) {
            throw new JMSException(brokers.whyNone());
        }
        URI url = new URI(failover(order, madeUrl.substring(madeUrl.indexOf(")?") + 2)));
        return new FollowingProvider((FailoverProvider) super.createProvider(url), brokers);
    }

    private static String failover(List<URI> brokers, String query) {
        return brokers.stream().map(URI::toString).collect(Collectors.joining(",", "failover:(", ")?" + query));
    }

    @Override
    public Reference getReference() throws NamingException {
        return stock().getReference();
    }

    /** A stored factory is a stock one, with the brokers that were known at the lookup. */
    private Object writeReplace() {
        return stock();
    }

    private JmsConnectionFactory stock() {
        JmsConnectionFactory stock = new JmsConnectionFactory();
        stock.setProperties(getProperties());
        return stock;
    }
}
