package io.waypost.jndi;

import java.util.HashMap;
import java.util.Hashtable;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import javax.naming.ConfigurationException;

/** A context's settings: from its JNDI environment, or else from system properties. */
final class Settings {
    private static final int DEFAULT_TIMEOUT_MS = 5000;
    private static final String ALIAS = "alias.";

    private final Map<String, String> values = new HashMap<>();

    Settings(Hashtable<?, ?> environment) {
        copy((Properties) System.getProperties().clone());
        copy(environment);
    }

    private void copy(Hashtable<?, ?> source) {
        if (source instanceof Properties) {
            // Only this view includes a Properties object's defaults.
            Properties properties = (Properties) source;
            properties.stringPropertyNames().forEach(key -> values.put(key, properties.getProperty(key)));
        }
        source.forEach((key, value) -> values.put(key.toString(),
                value instanceof char[] ? new String((char[]) value) : value.toString()));
    }

    /** Without the spaces that editors leave at line ends; null if unset or blank. */
    String get(String key) {
        return stripped(values.get(key));
    }

    /** Exactly as given. */
    String password(String key) {
        return values.get(key);
    }

    /** A setting that may also be a variable of the process. */
    String variable(String key) {
        String value = get(key) != null ? get(key) : stripped(System.getenv(key));
        // Kubernetes sets OSAGENT_PORT=tcp://... in every pod once a service is named osagent.
        return value == null || value.startsWith("tcp://") || value.startsWith("udp://") ? null : value;
    }

    String alias(String name) {
        return get(ALIAS + name);
    }

    Set<String> aliases() {
        return values.keySet().stream().filter(key -> key.startsWith(ALIAS) && get(key) != null)
                .map(key -> key.substring(ALIAS.length())).collect(Collectors.toCollection(TreeSet::new));
    }

    int timeoutMillis() throws ConfigurationException {
        String value = get("waypost.timeout");
        return value == null ? DEFAULT_TIMEOUT_MS : number("waypost.timeout (milliseconds)", value, 3_600_000);
    }

    static int number(String what, String text, int most) throws ConfigurationException {
        if (!text.matches("[0-9]{1,9}") || Integer.parseInt(text) < 1 || Integer.parseInt(text) > most) {
            throw new ConfigurationException(what + " is `" + text + "`; set it to a number from 1 to " + most);
        }
        return Integer.parseInt(text);
    }

    private static String stripped(String value) {
        return value == null || value.isBlank() ? null : value.strip();
    }
}
