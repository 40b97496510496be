package io.waypost.tests;

import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.waypost.harness.Domain;
import jakarta.jms.ConnectionFactory;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.SocketException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import javax.naming.ConfigurationException;
import javax.naming.Context;
import javax.naming.NameNotFoundException;
import javax.naming.NamingException;
import javax.naming.ServiceUnavailableException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** How the JNDI provider finds a naming service. */
class DiscoveryTest extends Clients {
    private final Domain domain = Shared.get().domain();

    private Context throughLocator(String... settings) throws NamingException {
        List<String> all = new ArrayList<>(List.of(Context.PROVIDER_URL, "", "OSAGENT_PORT", domain.locatorPort(),
                "OSAGENT_ADDR", "127.0.0.1", "OSAGENT_BROADCAST", "0"));
        all.addAll(List.of(settings));
        return domain.jndi(all.toArray(String[]::new));
    }

    private DatagramSocket silentAgent() throws SocketException {
        return closeLater(new DatagramSocket(0, InetAddress.getLoopbackAddress()));
    }

    @Test
    void locatorNamesTheNamingService() throws Exception {
        assertInstanceOf(ConnectionFactory.class, throughLocator().lookup("sales/MQueueFactory"));
        domain.namingService("Empty");
        assertThrows(NameNotFoundException.class,
                () -> throughLocator("SVCnameroot", "Empty").lookup("sales/MQueueFactory"));
        assertMentions(assertThrows(ServiceUnavailableException.class,
                () -> throughLocator("SVCnameroot", "Absent", "waypost.timeout", "300").lookup("sales")), "Absent");
    }

    @ParameterizedTest
    @ValueSource(strings = {"UTF-8", "UTF-16LE"})
    void addressFileIsTriedPastADeadEntry(String encoding, @TempDir Path folder) throws Exception {
        String dead = Integer.toString(silentAgent().getLocalPort());
        Path file = Files.write(folder.resolve("agents"),
                ("\ufeff# agents\r\n127.0.0.1 # dead\r\n\r\n" + domain.locator().address("locator") + " \r\n")
                        .getBytes(encoding));
        assertInstanceOf(Context.class, throughLocator("OSAGENT_PORT", dead, "OSAGENT_ADDR", "tcp://10.0.0.1:14000",
                "OSAGENT_ADDR_FILE", file.toString()).lookup("sales"));
    }

    @Test
    void silentLocatorIsNamed() throws Exception {
        String port = Integer.toString(silentAgent().getLocalPort());
        assertMentions(assertThrows(ServiceUnavailableException.class,
                () -> throughLocator("OSAGENT_PORT", port, "waypost.timeout", "200").lookup("sales")),
                "127.0.0.1:" + port, "start osagent");
    }

    @Test
    void providerUrlsAreTriedInTurn() throws Exception {
        String silent = "127.0.0.1:"
                + closeLater(new ServerSocket(0, 5, InetAddress.getLoopbackAddress())).getLocalPort();
        String notNaming = Shared.get().home().amqp().replace("amqp:", "http:");
        assertInstanceOf(Context.class, domain.jndi(Context.PROVIDER_URL, notNaming + ", " + domain.namingUrl() + "/")
                .lookup("sales"));
        assertMentions(assertThrows(ServiceUnavailableException.class, () -> domain
                .jndi(Context.PROVIDER_URL, silent + "," + notNaming, "waypost.timeout", "200").lookup("sales")),
                silent, notNaming);
    }

    @ParameterizedTest
    @CsvSource({"OSAGENT_PORT, many", "OSAGENT_PORT, 70000", "OSAGENT_ADDR, two words", "OSAGENT_ADDR_FILE, /no/file",
        "waypost.timeout, 5s", "waypost.tls.ca, /no/file", "waypost.tls.cert, /no/file",
        "java.naming.provider.url, amqp://127.0.0.1:1", "java.naming.provider.url, http://"})
    void badSettingIsNamed(String key, String value) {
        assertMentions(assertThrows(ConfigurationException.class, () -> throughLocator(key, value)), key, value);
    }
}
