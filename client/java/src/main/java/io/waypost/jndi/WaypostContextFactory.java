package io.waypost.jndi;

import java.util.Hashtable;
import java.util.List;
import javax.naming.Context;
import javax.naming.NamingException;
import javax.naming.spi.InitialContextFactory;

/**
 * The entry point for JNDI: set {@code java.naming.factory.initial} to this class, then look up
 * {@code sales/MQueueFactory} or {@code sales/MQueues/orders}.
 */
public final class WaypostContextFactory implements InitialContextFactory {
    @Override
    public Context getInitialContext(Hashtable<?, ?> environment) throws NamingException {
        return new WaypostContext(environment == null ? new Hashtable<>() : environment, List.of());
    }
}
