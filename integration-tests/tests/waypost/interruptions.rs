//! Faults at awkward moments: longer than `sendTimeout`, or in the middle of a start.

use std::net::Ipv4Addr;

use waypost_client::{Acknowledge, Connection, Destination, ErrorKind, Message};
use waypost_integration_tests::{
    Forwarder, Site, drain_numbers, expect_numbers, in_time, send_numbers, wait_until,
};
use waypost_test_postgres::Postgres;

#[tokio::test(flavor = "multi_thread")]
async fn send_that_a_gateway_gives_up_unanswered_is_in_doubt_and_not_refused() {
    let site = Site::start();
    let (home, link) = site.broker_behind_forwarder("A", &["-DQueues=orders"]);
    let gateway = site.broker_with("B", &["-DsendTimeout=3s"]);
    let producer = gateway.connect().await.producer("orders").await.unwrap();
    producer.send("0").await.unwrap();

    link.swallow_replies();
    let error = in_time("the send", producer.send("1")).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::InDoubt, "{error}");
    drain_numbers(&home.connect().await, "orders", 0..2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn refused_resend_is_in_doubt_because_the_first_attempt_may_have_arrived() {
    let site = Site::start();
    let mut home = site.broker_with("A", &["-DQueues=orders"]);
    let gateway = site.broker_with("B", &["-DsendTimeout=1s"]);
    send_numbers(&gateway.connect().await, "orders", 0..1).await;
    let link = Forwarder::to(home.amqp_port().address());
    let urls = format!("amqp://{},{}", link.address(), gateway.amqp());
    let connection = Connection::open(&urls).await.unwrap();
    let producer = connection.producer("orders").await.unwrap();

    link.swallow_replies();
    let receipt = producer.send_pipelined("1").await.unwrap();
    wait_until("the message", || site.listed("orders")["depth"] == 2);
    home.kill();
    let error = in_time("the send", receipt).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::InDoubt, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn consumer_waits_at_a_new_broker_that_cannot_find_its_queue_yet() {
    let mut site = Site::start();
    let home = site.broker_with("A", &["-DQueues=orders"]);
    let other = site.broker_with("B", &["-DsendTimeout=100ms"]);
    let [first, second] = [&home, &other].map(|broker| Forwarder::to(broker.amqp_port().address()));
    second.cut();
    let urls = format!("amqp://{},amqp://{}", first.address(), second.address());
    let connection = Connection::open(&urls).await.unwrap();
    let mut consumer = connection.consumer("orders").await.unwrap();

    site.naming.kill();
    second.restore();
    first.cut();
    wait_until("several refused attaches", || second.bytes() > 3000);
    site.naming.start();

    send_numbers(&home.connect().await, "orders", 0..1).await;
    expect_numbers(&mut consumer, 0..1).await;
}

#[test]
fn broker_that_loses_its_database_while_starting_starts_all_the_same() {
    let (site, postgres) = (Site::start(), Postgres::start());
    let link = Forwarder::to((Ipv4Addr::LOCALHOST, postgres.port()).into());
    let url = Postgres::url_through(&[link.address().port()]);
    let mut broker = site.broker_with("A", &[&format!("-Durl={url}")]);
    broker.stop();

    link.swallow_requests_from(b"SYSTEM_EVENTS");
    broker.spawn();
    wait_until("a look at the catalogue", || link.swallowed_bytes() > 0);
    link.cut();
    link.restore();

    broker.wait_until_ready();
}

#[tokio::test(flavor = "multi_thread")]
async fn transaction_whose_consumer_the_broker_detached_does_not_commit() {
    let site = Site::start();
    let broker = site.broker_with("A", &["-DTopics=prices", "-DQueues=copies"]);
    for client_hears_of_it in [true, false] {
        let link = Forwarder::to(broker.amqp_port().address());
        let url = format!("amqp://{}", link.address());
        let connection = Connection::open(&url).await.unwrap();
        let session = connection.transacted_session().await.unwrap();
        let consumer = session.consumer(Destination::topic("prices"));
        let consumer = consumer
            .shared_durable("all")
            .acknowledge(Acknowledge::Client);
        let mut consumer = consumer.await.unwrap();
        connection.send("prices", "lemons").await.unwrap();
        let input = in_time("the price", consumer.receive()).await.unwrap();
        let output = session.producer("copies").await.unwrap();
        output.send("copy").await.unwrap();

        if !client_hears_of_it {
            link.swallow_replies();
        }
        let unsubscribe = ["subscriptions", "unsubscribe", "all", "--force"];
        site.jmadmin(&unsubscribe).succeeds();
        if client_hears_of_it {
            in_time("the detach", consumer.receive()).await.unwrap_err();
        } else {
            wait_until("the detach", || link.swallowed_bytes() > 0);
        }
        let swallowed = link.swallowed_bytes();
        input.acknowledge();
        let commit = tokio::spawn(async move { session.commit().await });
        if !client_hears_of_it {
            wait_until("the commit's answer", || link.swallowed_bytes() > swallowed);
            link.cut();
            link.restore();
        }

        let error = in_time("the commit", commit).await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::RolledBack, "{error}");
        assert_eq!(site.listed("copies")["depth"], 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn non_persistent_message_is_not_repeated_by_a_resend_after_a_crash() {
    for is_at_gateway in [false, true] {
        let site = Site::start();
        let (mut home, link) = site.broker_behind_forwarder("A", &["-DQueues=orders"]);
        let gateway = site.broker("B");
        let sender = match is_at_gateway {
            true => gateway.connect().await,
            false => Connection::open(&format!("amqp://{}", link.address()))
                .await
                .unwrap(),
        };
        let producer = sender.producer("orders").await.unwrap();
        let fleeting = |text: &str| Message::from(text).with_persistence(false);
        let mut consumer = home.connect().await.consumer("orders").await.unwrap();

        link.swallow_replies();
        let receipt = producer.send_pipelined(fleeting("0")).await.unwrap();
        expect_numbers(&mut consumer, 0..1).await;
        home.kill();
        link.cut();
        link.restore();
        home.start();

        in_time("the resend", receipt).await.unwrap();
        producer.send(fleeting("1")).await.unwrap();
        expect_numbers(&mut consumer, 1..2).await;
    }
}
