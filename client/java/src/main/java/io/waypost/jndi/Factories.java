package io.waypost.jndi;

import com.grack.nanojson.JsonObject;
import jakarta.jms.ConnectionFactory;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import javax.naming.ConfigurationException;
import javax.naming.NamingException;
import org.apache.qpid.jms.util.PropertyUtil;

/** Turns a name's entry into a Qpid JMS connection factory. */
final class Factories {
    private static final String NESTED = "failover.nested.";

    private Factories() {
    }

    /** The options, from an alias, beat the factory's own settings. */
    static ConnectionFactory create(NamingClient naming, List<String> name, JsonObject entry, String options)
            throws NamingException {
        JsonObject settings = entry.getObject("settings", new JsonObject());
        Map<String, String> query = new LinkedHashMap<>();
        // Without a limit, a refused client id or a domain that is down would make createConnection hang.
        query.put("failover.startupMaxReconnectAttempts", "6");
        query.put("failover.maxReconnectDelay", "1000");
        query.put("failover.amqpOpenServerListAction", "ADD");
        if ("factory".equals(entry.getString("kind"))) {
            query.put(NESTED + "amqp.vhost", name.get(name.size() - 1));
        }
        setting(settings, "clientId").ifPresent(id -> query.put("jms.clientID", id));
        setting(settings, "prefetch").ifPresent(count -> query.put("jms.prefetchPolicy.all", count));
        if (isOff(settings, "acknowledge")) {
            query.put("jms.presettlePolicy.presettleConsumers", "true");
        }
        if (isOff(settings, "failover")) {
            query.put("failover.maxReconnectAttempts", "0");
        }
        Optional<String> threads = setting(settings, "listenerThreads");
        int listenerThreads = threads.isEmpty() ? 1
                : Settings.number("listenerThreads", threads.get(), SessionPool.MAX_SIZE);

        try {
            PropertyUtil.parseQuery(options).forEach((key, value) -> {
                // In a failover URL, options for the connection itself must be marked as nested.
                String placed = key.matches("(jms|failover|provider)\\..*") ? key : NESTED + key;
                if (value == null || !key.matches("(jms|failover|provider|amqp|transport)\\..*")) {
                    throw new IllegalArgumentException("`" + key + "` is not of the form jms.clientID=app");
                }
                // Qpid JMS applies options in order, and prefetchPolicy.all must not undo a narrower one.
                query.remove(placed);
                query.put(placed, value);
            });
            return new DomainConnectionFactory(new Brokers(naming, name, entry), query, listenerThreads,
                    naming.settings(), naming.tls());
        } catch (Exception e) {
            // Qpid JMS quotes the values of options that it does not know, and one may be a mistyped password.
            String reason = String.valueOf(e.getMessage()).replaceAll("(?s)(parameters=\\[\\{[^=]*)=.*", "$1}]");
            throw new ConfigurationException("the options for `" + Names.format(name) + "` are not valid: "
                    + reason.strip() + "; correct its alias");
        }
    }

    private static Optional<String> setting(JsonObject settings, String key) {
        return Optional.ofNullable(settings.get(key)).map(Object::toString);
    }

    private static boolean isOff(JsonObject settings, String key) {
        return setting(settings, key).equals(Optional.of("false"));
    }
}
