package io.waypost.jndi;

import com.grack.nanojson.JsonObject;
import java.net.URI;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import javax.naming.NamingException;

/** The brokers behind a factory's name, as last heard from the naming service. */
final class Brokers {
    private static final long FRESH_MS = 5000;

    private final NamingClient naming;
    private final List<String> name;
    private final AtomicBoolean refreshing = new AtomicBoolean();
    private final AtomicInteger turn = new AtomicInteger();
    private volatile List<URI> known = List.of();
    private volatile long askedAt = System.nanoTime();

    Brokers(NamingClient naming, List<String> name, JsonObject entry) {
        this.naming = naming;
        this.name = name;
        learn(entry);
    }

    List<URI> known() {
        return known;
    }

    /**
     * The brokers for a new connection, starting one further each time so that connections spread out.
     * Naming is kept off this path: an old list is renewed in the background, for later connections.
     */
    List<URI> forNewConnection() {
        if (known.isEmpty()) {
            refresh();
        } else if (isOlderThan(FRESH_MS) && !refreshing.get()) {
            Thread thread = new Thread(() -> refreshUnlessRecent(FRESH_MS), "waypost-brokers");
            thread.setDaemon(true);
            thread.start();
        }
        List<URI> order = new ArrayList<>(known);
        Collections.rotate(order, -(turn.getAndIncrement() & 0xffff));
        return order;
    }

    void refresh() {
        askedAt = System.nanoTime();
        try {
            learn(naming.resolve(name));
        } catch (NamingException down) {
            // What was resolved keeps working while the naming service is away.
        }
    }

    /** However many connections ask, the naming service hears from a factory once in the given time. */
    void refreshUnlessRecent(long millis) {
        if (isOlderThan(millis) && refreshing.compareAndSet(false, true)) {
            try {
                refresh();
            } finally {
                refreshing.set(false);
            }
        }
    }

    private boolean isOlderThan(long millis) {
        return System.nanoTime() - askedAt > TimeUnit.MILLISECONDS.toNanos(millis);
    }

    /** An empty answer changes nothing: brokers that were known may well return where they were. */
    private void learn(JsonObject entry) {
        List<URI> usable = new ArrayList<>();
        for (String endpoint : Json.items(entry, "endpoints", String.class)) {
            // Only a plain address will do, as a query could set any option of Qpid JMS.
            if (endpoint.matches("amqps?://(\\[[0-9a-fA-F:.]+\\]|[A-Za-z0-9.-]+)(:\\d{1,5})?")) {
                URI url = URI.create(endpoint);
                if (url.getHost() != null && naming.tls().permits(url)) {
                    usable.add(url);
                }
            }
        }
        if (!usable.isEmpty()) {
            known = List.copyOf(usable);
        }
    }

    String whyNone() {
        return "`" + Names.format(name) + "` has no live broker"
                + (naming.tls().context() == null ? "; start one with jmserv" : " that offers TLS; see `osfind`");
    }
}
