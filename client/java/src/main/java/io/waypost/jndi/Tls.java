package io.waypost.jndi;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.List;
import java.util.Objects;
import javax.naming.ConfigurationException;
import javax.net.ssl.KeyManager;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;

/** The TLS settings, which serve both the naming service and the brokers. */
final class Tls {
    private static final String CA = "waypost.tls.ca";
    private static final String KEY_STORE = "waypost.tls.keyStore";

    /** Null leaves the JVM's defaults in force. */
    private final SSLContext context;
    /** Made once, because the JVM reuses an HTTPS connection only for the same socket factory. */
    private final SSLSocketFactory sockets;

    Tls(Settings settings) throws ConfigurationException {
        if (settings.get(CA) == null && settings.get(KEY_STORE) == null) {
            context = null;
            sockets = null;
            return;
        }
        try {
            context = SSLContext.getInstance("TLS");
            context.init(keys(settings), trust(settings.get(CA)), null);
            sockets = context.getSocketFactory();
        } catch (GeneralSecurityException e) {
            throw new ConfigurationException("this JVM cannot set up TLS: " + e);
        }
    }

    SSLContext context() {
        return context;
    }

    SSLSocketFactory sockets() {
        return sockets;
    }

    /** Anyone can answer for a locator, so an application that asked for TLS must not be talked out of it. */
    boolean permits(URI url) {
        return context == null || List.of("https", "amqps").contains(url.getScheme())
                || url.getHost().matches("localhost|127(\\.\\d+){3}|\\[::1\\]");
    }

    private static TrustManager[] trust(String file) throws ConfigurationException {
        if (file == null) {
            return null;
        }
        try (InputStream in = Files.newInputStream(Path.of(file))) {
            KeyStore store = KeyStore.getInstance("PKCS12");
            store.load(null, null);
            for (Certificate authority : CertificateFactory.getInstance("X.509").generateCertificates(in)) {
                store.setCertificateEntry("authority" + store.size(), authority);
            }
            if (store.size() == 0) {
                throw new IOException("it holds no certificate");
            }
            TrustManagerFactory factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            factory.init(store);
            return factory.getTrustManagers();
        } catch (IOException | GeneralSecurityException | InvalidPathException e) {
            throw new ConfigurationException(CA + " `" + file + "` cannot be used (" + e
                    + "); name a PEM file with the certificate of the domain's authority");
        }
    }

    private static KeyManager[] keys(Settings settings) throws ConfigurationException {
        String file = settings.get(KEY_STORE);
        if (file == null) {
            return null;
        }
        char[] password = Objects.requireNonNullElse(settings.password(KEY_STORE + "Password"), "").toCharArray();
        try {
            KeyManagerFactory factory = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
            factory.init(KeyStore.getInstance(new File(file), password), password);
            return factory.getKeyManagers();
        } catch (IOException | GeneralSecurityException | IllegalArgumentException e) {
            throw new ConfigurationException(KEY_STORE + " `" + file + "` cannot be used (" + e
                    + "); name a PKCS #12 file, and give its password as " + KEY_STORE + "Password");
        }
    }
}
