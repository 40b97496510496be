package io.waypost.jndi;

import java.net.URI;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.qpid.jms.provider.ProviderException;
import org.apache.qpid.jms.provider.ProviderWrapper;
import org.apache.qpid.jms.provider.failover.FailoverProvider;

/** Qpid JMS's failover, told during an outage of brokers that have appeared since it connected. */
final class FollowingProvider extends ProviderWrapper<FailoverProvider> {
    private static final long ASK_EVERY_MS = 1000;

    private final Brokers brokers;
    private final AtomicReference<Thread> asking = new AtomicReference<>();
    private volatile boolean closed;

    FollowingProvider(FailoverProvider failover, Brokers brokers) {
        super(failover);
        this.brokers = brokers;
    }

    @Override
    public void onConnectionInterrupted(URI broker) {
        Thread thread = new Thread(this::askUntilConnected, "waypost-failover");
        thread.setDaemon(true);
        if (asking.compareAndSet(null, thread)) {
            thread.start();
        }
        super.onConnectionInterrupted(broker);
    }

    @Override
    public void onConnectionRestored(URI broker) {
        asking.set(null);
        super.onConnectionRestored(broker);
    }

    @Override
    public void onConnectionEstablished(URI broker) {
        asking.set(null);
        super.onConnectionEstablished(broker);
    }

    @Override
    public void onConnectionFailure(ProviderException cause) {
        closed = true;
        super.onConnectionFailure(cause);
    }

    @Override
    public void close() {
        closed = true;
        super.close();
    }

    private void askUntilConnected() {
        try {
            // Most outages end at once, on a broker that is already known.
            Thread.sleep(ASK_EVERY_MS);
            while (!closed && asking.get() == Thread.currentThread()) {
                brokers.refreshUnlessRecent(ASK_EVERY_MS);
                brokers.known().forEach(next::add);
                Thread.sleep(ASK_EVERY_MS);
            }
        } catch (InterruptedException | RejectedExecutionException closing) {
            asking.compareAndSet(Thread.currentThread(), null);
        }
    }
}
