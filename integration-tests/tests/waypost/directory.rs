//! Creating destinations, and keeping their names through the naming service's failures.

use futures_util::{StreamExt, stream};
use serde_json::json;
use waypost_client::{ConnectionFactory, Destination, ErrorKind};
use waypost_integration_tests::{
    Forwarder, Site, browse_numbers, drain_numbers, expect_numbers, get, in_time, request,
    send_numbers, sized, wait_until,
};

fn home_of(site: &Site, name: &str) -> Option<String> {
    Some(
        site.lookup(&format!("sales/MQueues/{name}"))?["server"]
            .as_str()?
            .into(),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn two_brokers_that_create_one_name_at_once_agree_on_its_home() {
    let site = Site::start();
    let (a, b) = (site.broker("A"), site.broker("B"));
    let (at_a, at_b) = (&a.connect().await, &b.connect().await);
    let races = sized(50, 1000);

    let race = async |round| {
        let queue = format!("raced.{round}");
        tokio::join!(
            send_numbers(at_a, queue.as_str(), 0..1),
            send_numbers(at_b, queue.as_str(), 1..2)
        );
        for connection in [at_a, at_b] {
            let mut found = browse_numbers(connection, &queue).await;
            found.sort();
            assert_eq!(found, [0, 1], "{queue}");
        }
    };
    stream::iter(0..races).for_each_concurrent(4, race).await;

    let listed = site.jmadmin(&["--json", "list"]).json();
    let raced = listed
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["name"].as_str().unwrap().starts_with("raced."));
    assert_eq!(raced.count(), races);
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_say_what_a_new_destination_is_and_where() {
    let site = Site::start();
    let rules = [
        "-Ddestination.eu.*.home=B",
        "-Ddestination.*.news.kind=topic",
        "-DmaxDestinations=2",
    ];
    let (a, _b) = (site.broker_with("A", &rules), site.broker("B"));
    let connection = a.connect().await;

    for name in ["eu.orders", "eu.news", "us.news", "us.orders"] {
        send_numbers(&connection, name, 0..1).await;
    }

    let entry = |name| {
        site.lookup(&format!("sales/MQueues/{name}"))
            .map(|it| json!([it["kind"], it["server"]]))
    };
    assert_eq!(entry("eu.orders"), Some(json!(["queue", "B"])));
    assert_eq!(entry("eu.news"), Some(json!(["topic", "B"])));
    assert_eq!(entry("us.news"), Some(json!(["topic", "A"])));
    drain_numbers(&connection, "eu.orders", 0..1).await;
    let refusal = connection.producer("one too many").await.unwrap_err();
    assert!(refusal.to_string().contains("maxDestinations"), "{refusal}");
    site.jmadmin(&["delete", "us.news"]).succeeds();
    connection.producer("one too many").await.unwrap();
}

#[test]
fn a_creation_that_a_crash_cut_short_is_finished() {
    let site = Site::start();
    let to_naming = Forwarder::to(site.naming.http_port().address());
    let mut broker = site.broker_with("A", &["-ns", &format!("http://{}", to_naming.address())]);
    // The request that binds the name, which follows the pending entry.
    to_naming.swallow_requests_from(b"MQueues/orders\"");
    let _creating = site.spawn_jmadmin(&["create", "queue", "orders"], b"");
    wait_until("the binding", || to_naming.swallowed_bytes() > 0);
    broker.kill();
    to_naming.cut();
    to_naming.restore();
    assert_eq!(home_of(&site, "orders"), None);

    broker.start();

    wait_until("the name", || {
        home_of(&site, "orders").as_deref() == Some("A")
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn messaging_goes_on_without_naming_and_every_name_returns_to_an_empty_service() {
    let mut site = Site::start();
    let mut a = site.broker_with("A", &["-DQueues=orders"]);
    let b = site.broker_with("B", &["-DTopics=prices"]);
    let at_b = ConnectionFactory::new(b.amqp())
        .client_id("audit")
        .connect()
        .await
        .unwrap();
    let mut subscriber = at_b.consumer("prices").durable("all").await.unwrap();
    site.jmadmin(&["set", "orders", "maxMessages=99999"])
        .succeeds();
    site.jmadmin(&["factory", "create", "batch", "prefetch=5"])
        .succeeds();
    let producer = at_b.producer("orders").await.unwrap();
    let names = [
        "MQueues/orders",
        "MQueues/prices",
        "MQueueFactory",
        "batch",
        "Clients/audit",
        "Subscriptions/audit:all",
    ];
    let entries = |site: &Site| {
        names.map(|name| {
            site.lookup(&format!("sales/{name}"))
                .map(|it| json!([it["kind"], it["server"], it["settings"]]))
        })
    };
    wait_until("the names", || entries(&site).iter().all(Option::is_some));
    let before = entries(&site);

    for number in 0..3000 {
        producer.send_pipelined(number.to_string()).await.unwrap();
        if number == 1000 {
            site.naming.kill();
            site.locator.kill();
        } else if number == 2000 {
            a.kill();
            a.start();
        }
    }
    in_time("the sends", producer.flush()).await.unwrap();
    let newcomer = ConnectionFactory::new(b.amqp())
        .client_id("newcomer")
        .connect()
        .await
        .unwrap();
    drain_numbers(&newcomer, "orders", 0..3000).await;
    send_numbers(&newcomer, "prices", 0..10).await;
    expect_numbers(&mut subscriber, 0..10).await;

    site.naming.lose_data();
    site.locator.start();
    site.naming.start();
    wait_until("every name", || entries(&site) == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_not_created_again_while_its_home_has_yet_to_refill() {
    let mut site = Site::start();
    let mut a = site.broker_with("A", &["-DQueues=orders"]);
    let mut b = site.broker("B");
    a.pause();
    site.naming.kill();
    site.naming.lose_data();
    site.naming.start();
    b.process().wait_for_output("came back empty");
    let at_b = b.connect().await;

    let early = tokio::spawn(async move { send_numbers(&at_b, "orders", 0..5).await });
    let refusal = request(
        "PUT",
        &format!("{}/v1/destinations/orders", b.http()),
        Some(&json!({ "kind": "queue" })),
    );
    assert!(
        refusal.status == 503 && refusal.body.contains("refilled"),
        "{refusal:?}"
    );
    a.resume();

    early.await.unwrap();
    assert_eq!(home_of(&site, "orders").as_deref(), Some("A"));
    drain_numbers(&a.connect().await, "orders", 0..5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_whose_name_was_taken_keeps_its_messages_and_says_so() {
    let site = Site::start();
    let (mut a, b) = (site.broker("A"), site.broker("B"));
    send_numbers(&a.connect().await, "orders", 0..5).await;
    a.stop();
    site.jmadmin(&["forget", "A"]).succeeds();
    send_numbers(&b.connect().await, "orders", 100..101).await;

    a.start();

    let readiness = get(&format!("{}/readyz", a.http())).body;
    for said in [a.log(), readiness] {
        assert!(said.contains("`orders` is bound to server B"), "{said}");
    }
    assert_eq!(
        browse_numbers(&a.connect().await, "orders").await,
        [0, 1, 2, 3, 4]
    );
    site.jmadmin(&["--broker", &b.http(), "delete", "orders", "--force"])
        .succeeds();
    wait_until("the name's return", || {
        home_of(&site, "orders").as_deref() == Some("A")
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_store_that_replaces_a_lost_one_gets_its_destinations_settings_and_subscriptions()
{
    let site = Site::start();
    let mut a = site.broker("A");
    site.jmadmin(&["create", "topic", "prices", "--set", "maxMessages=77"])
        .succeeds();
    let audit = ConnectionFactory::new(a.amqp()).client_id("audit");
    let subscribe = async || {
        let connection = audit.connect().await.unwrap();
        let consumer = connection
            .consumer("prices")
            .durable("eu")
            .selector("region = 'eu'")
            .await;
        (connection, consumer.unwrap())
    };
    subscribe().await.0.close().await.unwrap();
    wait_until("the subscription's name", || {
        site.lookup("sales/Subscriptions/audit:eu")
            .is_some_and(|entry| entry["settings"].is_object())
    });
    a.kill();
    a.lose_data();

    a.command().arg("--replace");
    a.start();

    assert!(a.log().contains("are lost"), "{}", a.log());
    assert!(site.jmadmin(&["set", "prices"]).succeeds().contains("77"));
    let publisher = a.connect().await;
    for (number, region) in [("9", "us"), ("0", "eu")] {
        let price = waypost_client::Message::from(number).with_property("region", region);
        publisher.send("prices", price).await.unwrap();
    }
    assert_eq!(site.listed("prices")["depth"], 1);
    expect_numbers(&mut subscribe().await.1, 0..1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_id_has_one_holder_in_the_domain() {
    let site = Site::start();
    let (mut a, b) = (
        site.broker_with("A", &["-DleaseTimeout=60"]),
        site.broker("B"),
    );
    let factory = |url: String| {
        ConnectionFactory::new(url)
            .client_id("billing")
            .configure(|it| it.failover = false)
    };
    let (at_a, at_b) = (factory(a.amqp()), factory(b.amqp()));
    let holder = at_a.connect().await.unwrap();

    assert_eq!(at_b.connect().await.unwrap_err().kind(), ErrorKind::InUse);

    holder.close().await.unwrap();
    at_b.connect().await.unwrap().close().await.unwrap();
    let _holder = at_a.connect().await.unwrap();
    a.kill();
    a.start();
    at_a.connect().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn other_domains_are_reached_in_the_same_naming_service_and_through_links() {
    let (site, far) = (Site::start(), Site::start());
    let a = site.broker("A");
    let near_broker = site.broker_with("N", &["--domain", "billing", "-DQueues=invoices"]);
    // Another organisation, which happens to use the same names.
    let far_broker = far.broker_with("A", &["-DQueues=orders", "-DTopics=prices"]);
    site.jmadmin(&["names", "link", "partner", &far.naming.http(), "sales"])
        .succeeds();
    let (connection, far_connection) = (a.connect().await, far_broker.connect().await);

    send_numbers(&connection, "billing/MQueues/invoices", 0..10).await;
    send_numbers(&connection, "orders", 50..60).await;
    send_numbers(&connection, "partner/MQueues/orders", 10..20).await;
    let mut subscriber = connection
        .consumer(Destination::topic("partner/MQueues/prices"))
        .await
        .unwrap();
    send_numbers(&far_connection, "prices", 20..30).await;

    drain_numbers(&near_broker.connect().await, "invoices", 0..10).await;
    drain_numbers(&far_connection, "orders", 10..20).await;
    drain_numbers(&connection, "orders", 50..60).await;
    expect_numbers(&mut subscriber, 20..30).await;
    for missing in [
        "billing/MQueues/nothing",
        "partner/MQueues/nothing",
        "nowhere/MQueues/orders",
    ] {
        assert_eq!(
            connection.producer(missing).await.unwrap_err().kind(),
            ErrorKind::NotFound,
            "{missing}"
        );
    }
}
