//! Lost connections and dead brokers.

use std::time::Duration;

use waypost_client::{ConnectionEvent, ConnectionEvents, NamingContext};
use waypost_integration_tests::{Forwarder, wait_until};

use super::*;

fn through(forwarder: &Forwarder) -> ConnectionFactory {
    ConnectionFactory::new(forwarder.address().to_string())
}

async fn restored(events: &mut ConnectionEvents) -> String {
    let first = in_time("the interruption", events.next()).await;
    assert!(
        matches!(first, Some(ConnectionEvent::Interrupted { .. })),
        "{first:?}"
    );
    match in_time("the reconnection", events.next()).await {
        Some(ConnectionEvent::Restored { url }) => url,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sends_whose_answers_were_lost_are_resent_and_arrive_once() {
    let mut stage = Stage::new().await;
    let forwarder = Forwarder::to(stage.broker.amqp_port().address());
    let producer = done(done(through(&forwarder).connect()).await.producer("orders")).await;
    done(producer.send("0")).await;
    forwarder.swallow_replies();
    for number in numbers(1..50) {
        done(producer.send_pipelined(number)).await;
    }
    wait_until("the messages", || stage.figure("orders", "depth") == 50);

    forwarder.cut();
    stage.broker.stop();
    stage.broker.start();
    done(producer.send_pipelined("50")).await;
    forwarder.restore();

    done(producer.flush()).await;
    assert_eq!(empty_out(&stage.connection, "orders").await, numbers(0..51));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_that_was_lost_is_not_taken_for_a_duplicate() {
    let stage = Stage::with(&[
        "-Ddestination.small.maxBytes=2000",
        "-Ddestination.small.overflow=reject",
    ])
    .await;
    let forwarder = Forwarder::to(stage.broker.amqp_port().address());
    let producer = done(done(through(&forwarder).connect()).await.producer("small")).await;
    done(producer.send("a".repeat(800))).await;
    forwarder.swallow_replies();
    let too_large = done(producer.send_pipelined("b".repeat(1500))).await;
    let fits = done(producer.send_pipelined("c")).await;
    wait_until("the message that fits", || {
        stage.figure("small", "depth") == 2
    });

    forwarder.cut();
    forwarder.restore();

    // The client never heard the first answer, so it cannot know that this one is the same.
    let sentence = fails(ErrorKind::InDoubt, too_large).await;
    assert!(sentence.contains("`maxBytes`"), "{sentence}");
    assert_eq!(stage.figure("small", "depth"), 2);
    done(fits).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_and_temporary_queues_carry_on_after_a_kill() {
    let Stage { broker, .. } = &mut Stage::new().await;
    let connection = done(factory(broker).client_id("accounts").connect()).await;
    let mut durable = done(connection.consumer("prices").durable("audit")).await;
    let temporary = done(connection.temporary_queue()).await;
    let mut replies = done(connection.consumer(&temporary)).await;
    fill(&connection, "topic://prices", numbers(0..3)).await;
    let held = done(durable.receive()).await;
    let mut events = connection.events();

    broker.kill();
    broker.start();

    assert_eq!(restored(&mut events).await, broker.amqp());
    fails(ErrorKind::ConnectionLost, held.acknowledge()).await;
    assert_eq!(take(&mut durable, 3).await, numbers(0..3));
    // Its answer shows that the temporary queue is back.
    done(connection.producer(&temporary)).await;
    done(connection.send(&temporary, "still here")).await;
    assert_eq!(take(&mut replies, 1).await, ["still here"]);
    done(connection.close()).await;
    assert!(matches!(
        events.next().await,
        Some(ConnectionEvent::Closed { cause: None })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_factorys_connection_fails_over_mid_stream_without_the_naming_service() {
    let mut site = Site::start();
    let mut brokers = ["A", "B"].map(|name| (name, site.broker(name)));
    let naming = done(NamingContext::at(&site.naming.http())).await;
    let connection = done(done(naming.factory("sales/MQueueFactory")).await.connect()).await;
    brokers.sort_by_key(|(_, broker)| Some(broker.amqp()) != connection.url());
    let [(_, gateway), (home_name, home)] = &mut brokers;
    site.jmadmin(&["create", "queue", "orders", "--server", home_name])
        .succeeds();
    let producer =
        done(connection.producer(&done(naming.queue("sales/MQueues/orders")).await)).await;
    let mut events = connection.events();
    site.naming.kill();

    for number in 0..2000 {
        let receipt = done(producer.send_pipelined(number.to_string())).await;
        if number == 500 {
            done(receipt).await;
        } else if number == 1500 {
            gateway.kill();
        }
    }

    done(producer.flush()).await;
    assert_eq!(restored(&mut events).await, home.amqp());
    assert_eq!(empty_out(&connection, "orders").await, numbers(0..2000));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_broker_sends_fail_saying_whether_they_may_have_arrived() {
    let stage = Stage::new().await;
    let forwarder = Forwarder::to(stage.broker.amqp_port().address());
    let impatient =
        through(&forwarder).configure(|options| options.send_timeout = Duration::from_millis(300));
    let connection = done(impatient.connect()).await;
    let producer = done(connection.producer("orders")).await;
    // Credit may come a moment after the link.
    while in_time("a send", producer.send("first")).await.is_err() {}
    let single = done(
        through(&forwarder)
            .configure(|options| options.failover = false)
            .connect(),
    )
    .await;
    let mut consumer = done(single.consumer("other")).await;
    forwarder.swallow_replies();
    let unanswered = done(producer.send_pipelined("unanswered")).await;

    forwarder.cut();

    fails(ErrorKind::InDoubt, unanswered).await;
    fails(ErrorKind::TimedOut, producer.send("unsent")).await;
    fails(ErrorKind::ConnectionLost, consumer.receive()).await;
    assert!(single.is_closed() && !connection.is_closed());
    fails(ErrorKind::ConnectionLost, connection.close()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_dies_on_one_message_kills_only_that_one() {
    let settings = [
        "-Ddestination.*.redeliveryLimit=4",
        "-Ddestination.*.redeliveryDelay=0",
    ];
    let mut stage = Stage::with(&settings).await;
    fill(&stage.connection, "orders", numbers(1..11)).await;
    let (mut handled, mut deaths) = (std::collections::BTreeSet::new(), 0);

    while handled.len() < 9 {
        let forwarder = Forwarder::to(stage.broker.amqp_port().address());
        let connection = done(
            through(&forwarder)
                .configure(|options| options.failover = false)
                .connect(),
        )
        .await;
        let mut consumer = done(connection.consumer("orders").prefetch(100)).await;
        while handled.len() < 9 {
            let delivery = done(consumer.receive()).await;
            if text(&delivery) == "3" {
                // A round trip, so that the earlier acknowledgements have arrived.
                done(connection.producer("orders")).await;
                forwarder.cut();
                deaths += 1;
                wait_until("the broker to notice", || {
                    stage.figure("orders", "consumers") == 0
                });
                break;
            }
            handled.insert(text(&delivery));
            done(delivery.acknowledge()).await;
        }
        if deaths == 2 {
            stage.broker.stop();
            stage.broker.start();
        }
        assert!(deaths <= 5, "strikes were forgotten");
    }

    let mut dead = done(stage.connection.consumer("SYSTEM_DEADMESSAGES_QUEUE")).await;
    assert_eq!(take(&mut dead, 1).await, ["3"]);
    assert!(done(dead.receive_no_wait()).await.is_none());
    assert_eq!(deaths, 5);
}
