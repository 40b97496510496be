//! Stores that earlier releases wrote, which every later release must open.
//!
//! With `WAYPOST_WRITE_FIXTURES=1` the test first writes this release's own into
//! `integration-tests/fixtures`. Those of a version that has been released are never written again.

use std::fs;
use std::path::Path;
use std::time::Duration;

use waypost_client::{Connection, ConnectionFactory, Destination, Message};
use waypost_integration_tests::{Server, Site, in_time, repository};
use waypost_test_postgres::Postgres;

const CENTURY: &str = "36500d";

#[tokio::test(flavor = "multi_thread")]
async fn stores_of_every_release_open_with_all_they_held() {
    let fixtures = repository().join("integration-tests/fixtures");
    if std::env::var_os("WAYPOST_WRITE_FIXTURES").is_some() {
        write_fixtures(&fixtures.join(env!("CARGO_PKG_VERSION"))).await;
    }
    let releases: Vec<_> = fs::read_dir(fixtures).unwrap().flatten().collect();
    assert!(!releases.is_empty());
    for release in releases {
        let site = Site::start();
        let mut broker = site.unstarted_broker("A", &[]);
        fs::create_dir(broker.data()).unwrap();
        let store = broker.data().join("sales.A.sqlite");
        fs::copy(release.path().join("store.sqlite"), store).unwrap();
        broker.start();
        check(&site, &broker).await;

        let (site, database) = (Site::start(), Postgres::start());
        database.sql(&fs::read_to_string(release.path().join("store.sql")).unwrap());
        let broker = site.broker_with("A", &[&format!("-Durl={}", database.url())]);
        check(&site, &broker).await;
    }
}

async fn write_fixtures(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let broker = filled(&[]).await;
    fs::copy(
        broker.data().join("sales.A.sqlite"),
        folder.join("store.sqlite"),
    )
    .unwrap();
    let database = Postgres::start();
    filled(&[&format!("-Durl={}", database.url())]).await;
    fs::write(folder.join("store.sql"), database.dump()).unwrap();
}

async fn connect(broker: &Server) -> Connection {
    let factory = ConnectionFactory::new(broker.amqp()).client_id("shop");
    factory.connect().await.unwrap()
}

/// A stopped broker whose store has most kinds of row.
async fn filled(arguments: &[&str]) -> Server {
    let site = Site::start();
    let mut broker = site.broker_with("A", &[arguments, &["-DQueues=orders"]].concat());
    let window = format!("duplicateWindow={CENTURY}");
    site.jmadmin(&["set", "orders", &window, "maxMessages=777"])
        .succeeds();
    let (connection, prices) = (connect(&broker).await, Destination::topic("prices"));
    let subscriber = connection.consumer(&prices).durable("all").await.unwrap();
    subscriber.close().await.unwrap();
    connection.send(&prices, "price").await.unwrap();
    for message in [
        Message::from("consumed").with_duplicate_key("once"),
        Message::from("failed once"),
        Message::from("plain").with_property("crates", 2),
        Message::from("delayed").with_delay(Duration::from_secs(100 * 365 * 86_400)),
    ] {
        connection.send("orders", message).await.unwrap();
    }
    let mut consumer = connection.consumer("orders").limit(2).await.unwrap();
    consumer
        .receive()
        .await
        .unwrap()
        .acknowledge()
        .await
        .unwrap();
    consumer.receive().await.unwrap().fail().await.unwrap();
    consumer.close().await.unwrap();
    let urgent = Message::from("urgent").with_priority(9);
    connection.send("orders", urgent).await.unwrap();
    connection.close().await.unwrap();
    broker.stop();
    broker
}

async fn check(site: &Site, broker: &Server) {
    assert!(site.jmadmin(&["set", "orders"]).succeeds().contains("777"));
    let connection = connect(broker).await;
    let repeat = Message::from("repeat").with_duplicate_key("once");
    connection.send("orders", repeat).await.unwrap();
    connection.send("orders", "new").await.unwrap();
    let mut consumer = connection.consumer("orders").await.unwrap();
    for text in ["urgent", "failed once", "plain", "new"] {
        let delivery = in_time("a stored message", consumer.receive())
            .await
            .unwrap();
        assert_eq!(delivery.text().unwrap(), text);
        assert_eq!(delivery.is_redelivered(), text == "failed once");
        drop(delivery.acknowledge());
    }
    assert_eq!(
        site.jmadmin(&["--json", "list", "orders"]).json()[0]["delayed"],
        1
    );
    let subscriber = connection
        .consumer(Destination::topic("prices"))
        .durable("all");
    let price = in_time("the price", subscriber.await.unwrap().receive()).await;
    assert_eq!(price.unwrap().text().unwrap(), "price");
}
