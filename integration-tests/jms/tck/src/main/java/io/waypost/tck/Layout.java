package io.waypost.tck;

import java.util.List;

/** Which brokers run, which of them are homes, and which ones the tests connect to. */
enum Layout {
    /** One broker. */
    SINGLE(List.of("A"), List.of("A"), "sales/MQueueFactory"),
    /** Clients connect to a broker that is home to nothing. */
    GATEWAY(List.of("A", "B"), List.of("A"), "sales/Servers/B"),
    /** Destinations are spread over three servers, and connections go to each in turn. */
    SPREAD(List.of("A", "B", "C"), List.of("A", "B", "C"), "sales/MQueueFactory"),
    /** One server of three brokers on PostgreSQL, and connections go to each in turn. */
    CLUSTER(List.of("A", "A", "A"), List.of("A"), "sales/MQueueFactory");

    final List<String> brokers;
    final List<String> homes;
    final String factory;

    Layout(List<String> brokers, List<String> homes, String factory) {
        this.brokers = brokers;
        this.homes = homes;
        this.factory = factory;
    }
}
