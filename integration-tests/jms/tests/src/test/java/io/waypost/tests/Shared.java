package io.waypost.tests;

import io.waypost.harness.Domain;
import io.waypost.harness.Server;

/** The domain of all tests that stop no server. Their destinations live at A; B is home to nothing. */
record Shared(Domain domain, Server home, Server gateway) {
    private static Shared started;

    static synchronized Shared get() {
        if (started == null) {
            try {
                Domain domain = new Domain();
                started = new Shared(domain, domain.broker("A"), domain.broker("B"));
            } catch (Exception e) {
                throw new IllegalStateException(e);
            }
        }
        return started;
    }
}
