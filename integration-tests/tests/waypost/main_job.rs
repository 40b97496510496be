//! What Waypost is for: sending and receiving by name, across brokers and through a crash.

use std::process::Command;

use futures_util::FutureExt;
use waypost_client::{ErrorKind, NamingContext};
use waypost_integration_tests::{
    Process, Site, browse_numbers, drain_numbers, expect_numbers, get, in_time, program,
    repository, send_numbers, wait_until,
};

#[tokio::test(flavor = "multi_thread")]
async fn names_work_from_either_broker_and_through_a_kill() {
    let site = Site::start();
    let (mut a, b) = (site.broker("A"), site.broker("B"));
    site.jmadmin(&["create", "queue", "orders", "--server", "A"])
        .succeeds();
    site.jmadmin(&["create", "topic", "prices", "--server", "B"])
        .succeeds();
    let naming = NamingContext::at(&site.naming.http()).await.unwrap();
    let orders = naming.queue("sales/MQueues/orders").await.unwrap();
    let (at_a, at_b) = (orders.connection().await.unwrap(), b.connect().await);
    assert_eq!(at_a.url(), Some(a.amqp()));
    let mut events_at_b = at_b.events();

    let mut subscriber_at_a = at_a.consumer("prices").await.unwrap();
    let mut subscriber_at_b = at_b.consumer("prices").await.unwrap();
    send_numbers(&at_a, "prices", 0..100).await;
    expect_numbers(&mut subscriber_at_a, 0..100).await;
    expect_numbers(&mut subscriber_at_b, 0..100).await;

    send_numbers(&at_a, &orders, 0..500).await;
    send_numbers(&at_b, "orders", 500..1000).await;
    a.kill();
    a.start();

    send_numbers(&at_b, "orders", 1000..1100).await;
    drain_numbers(&at_b, "orders", 0..1100).await;
    send_numbers(&at_a, "prices", 100..200).await;
    expect_numbers(&mut subscriber_at_b, 100..200).await;
    assert!(
        events_at_b.next().now_or_never().is_none(),
        "the connection to B was disturbed"
    );
}

#[test]
fn the_demo_delivers_its_messages() {
    let programs = program("jmserv").with_file_name("");
    let said = Process::run(Command::new(repository().join("demo")).env("WAYPOST_BIN", programs))
        .succeeds();
    assert!(
        said.ends_with("\ntwo crates of lemons\na sack of flour\n"),
        "{said}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_accepted_or_delivered_until_the_sync_returns() {
    let site = Site::start();
    let (broker, disk) = site.broker_on_test_disk("A", &["-DQueues=orders"]);
    let (sender, receiver) = (broker.connect().await, broker.connect().await);
    let mut consumer = receiver.consumer("orders").await.unwrap();
    let producer = sender.producer("orders").await.unwrap();
    producer.send("0").await.unwrap();
    let _held = in_time("the first message", consumer.receive())
        .await
        .unwrap();

    disk.hold_syncs();
    let mut receipt = producer.send_pipelined("1").await.unwrap();
    wait_until("the sync", || disk.has_held_a_sync());

    // Each round trip shows that the broker has had its chance, and that it is not merely stuck.
    for _ in 0..20 {
        assert!(consumer.receive_no_wait().await.unwrap().is_none());
        sender.anonymous_producer().await.unwrap();
    }
    assert!((&mut receipt).now_or_never().is_none());
    disk.mend();
    in_time("the acceptance", receipt).await.unwrap();
    expect_numbers(&mut consumer, 1..2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_accepted_survives_a_loss_of_power() {
    let site = Site::start();
    let (mut broker, disk) = site.broker_on_test_disk("A", &[]);
    send_numbers(&broker.connect().await, "orders", 0..1000).await;

    broker.kill();
    disk.lose_power();
    broker.start();

    drain_numbers(&broker.connect().await, "orders", 0..1000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_stop_keeps_messages_and_acknowledgements() {
    let site = Site::start();
    let mut broker = site.broker("A");
    let connection = broker.connect().await;
    send_numbers(&connection, "orders", 0..100).await;
    let mut consumer = connection.consumer("orders").limit(40).await.unwrap();
    expect_numbers(&mut consumer, 0..40).await;
    // A round trip behind the acknowledgements.
    connection.anonymous_producer().await.unwrap();

    broker.stop();
    broker.start();

    assert_eq!(
        browse_numbers(&broker.connect().await, "orders").await,
        Vec::from_iter(40..100)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn below_the_disk_reserve_producers_are_told_why_and_consumers_go_on() {
    let site = Site::start();
    let mut broker = site.broker("A");
    send_numbers(&broker.connect().await, "orders", 0..3).await;
    broker.stop();

    broker
        .command()
        .args(["-DdiskReserve=100000TB", "-DsendTimeout=1"]);
    broker.start();

    let connection = broker.connect().await;
    let refusal = connection.send("orders", "3").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::LimitExceeded);
    let readiness = get(&format!("{}/readyz", broker.http()));
    assert_eq!(readiness.status, 503);
    let why = site.jmadmin(&["why", "orders"]).succeeds();
    for said in [refusal.to_string(), readiness.body, why, broker.log()] {
        assert!(said.contains("diskReserve"), "{said}");
    }
    drain_numbers(&connection, "orders", 0..3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_messages_reach_a_dead_queue_whose_home_was_down_and_are_purged_on_request() {
    let site = Site::start();
    let mut a = site.broker_with(
        "A",
        &["-Ddestination.orders.deadQueue=morgue", "-DsendTimeout=2"],
    );
    let mut b = site.broker_with("B", &["-DQueues=morgue"]);
    b.kill();
    let connection = a.connect().await;
    for queue in ["orders", "invoices"] {
        send_numbers(&connection, queue, 0..300).await;
        let mut consumer = connection.consumer(queue).await.unwrap();
        for _ in 0..300 {
            in_time("a message", consumer.receive())
                .await
                .unwrap()
                .reject("no good");
        }
        consumer.close().await.unwrap();
    }
    a.process().wait_for_output("stay there for now");

    b.start();

    drain_numbers(&connection, "morgue", 0..300).await;
    let dead_queue = "sales/Servers/A/SYSTEM_DEADMESSAGES_QUEUE";
    wait_until("the dead invoices", || {
        site.listed(dead_queue)["depth"] == 300
    });
    a.stop();
    a.command().arg("-DpurgeDeadAtStartup=true");
    a.start();
    assert_eq!(site.listed(dead_queue)["depth"], 0);
}
