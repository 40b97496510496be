//! What the Rust client makes of faults that outlast `sendTimeout`.

use waypost_client::{Connection, ErrorKind};
use waypost_integration_tests::{
    Forwarder, Site, drain_numbers, expect_numbers, in_time, send_numbers, wait_until,
};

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
