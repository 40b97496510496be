use std::time::Duration;

use bytes::Bytes;
use waypost_client::{Body, Destination, NamingContext, Value};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn bodies_and_headers_arrive_as_sent_and_pass_on_unchanged() {
    let Stage { connection, .. } = &Stage::new().await;
    let bodies = [
        Body::Empty,
        Body::Text("Zitronen für 1 €".into()),
        Body::Bytes(Bytes::from(vec![0xff; 700_000])),
        Body::Map([("crates".into(), Value::from(2))].into()),
        Body::Stream(vec![true.into(), 1.5.into()]),
        Body::Object(Bytes::from_static(&[0xac, 0xed])),
    ];
    fill(connection, "bodies", bodies.clone()).await;
    let mut consumer = done(connection.consumer("bodies")).await;
    for body in bodies {
        let delivery = done(consumer.receive()).await;
        assert_eq!(delivery.text().is_ok(), matches!(body, Body::Text(_)));
        assert!(delivery.body().unwrap() == body);
    }

    let order = Message::from("lemons")
        .with_priority(7)
        .with_persistence(false)
        .with_time_to_live(Duration::from_secs(600))
        .with_property("crates", 2)
        .with_group("north")
        .with_reply_to(Destination::topic("answers"));
    done(connection.send(Destination::queue("first"), order)).await;
    let first = done(done(connection.consumer("first")).await.receive()).await;
    done(done(done(connection.producer("second")).await.forward(&first)).await).await;
    let second = done(done(connection.consumer("second")).await.receive()).await;

    assert_eq!(
        (second.priority(), second.is_persistent(), second.group()),
        (7, false, Some("north"))
    );
    assert_eq!(second.property("crates"), Some(&Value::Int(2)));
    assert_eq!(second.reply_to(), Some(Destination::topic("answers")));
    assert_eq!(second.destination(), Some(Destination::queue("first")));
    assert_eq!(
        second.expiration(),
        second
            .timestamp()
            .map(|sent| sent + Duration::from_secs(600))
    );
    assert_eq!(second.id().expect("an id"), first.id().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn refusals_have_their_kinds() {
    let settings = [
        "-DimplicitCreation=false",
        "-DQueues=small",
        "-Ddestination.small.maxMessages=1",
        "-Ddestination.small.overflow=reject",
    ];
    let Stage {
        connection,
        site,
        broker,
    } = &mut Stage::with(&settings).await;
    let naming = done(NamingContext::at(&site.naming.http())).await;

    assert!(
        fails(ErrorKind::NotFound, naming.queue("sales/MQueues/none"))
            .await
            .contains("jmadmin create")
    );
    fails(ErrorKind::Invalid, naming.topic("sales/MQueues/small")).await;
    fails(ErrorKind::NotFound, connection.producer("none")).await;
    fails(ErrorKind::NotFound, connection.consumer("none")).await;
    fails(ErrorKind::NotFound, connection.send("none", "lost")).await;
    done(connection.send("small", "fits")).await;
    assert!(
        fails(ErrorKind::LimitExceeded, connection.send("small", "more"))
            .await
            .contains("maxMessages")
    );

    // Nobody is waiting for this one, so the close reports it.
    done(
        done(connection.producer("small"))
            .await
            .send_pipelined("more"),
    )
    .await;
    fails(ErrorKind::LimitExceeded, connection.close()).await;
    fails(ErrorKind::Closed, connection.producer("small")).await;

    broker.stop();
    let with_password = broker.amqp().replace("://", "://ann:hunter2@");
    let sentence = fails(ErrorKind::Unavailable, Connection::open(&with_password)).await;
    assert!(
        sentence.contains(&broker.amqp()) && !sentence.contains("hunter2"),
        "{sentence}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_close_flushes_what_was_pipelined() {
    let stage = Stage::new().await;
    let producer = done(stage.connection.producer("orders")).await;
    for number in numbers(0..5000) {
        done(producer.send_pipelined(number)).await;
    }
    done(stage.connection.close()).await;

    assert_eq!(
        empty_out(&connect(&stage.broker).await, "orders").await,
        numbers(0..5000)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_factory_brings_its_settings_and_its_policy() {
    let Stage { site, .. } = &Stage::new().await;
    site.jmadmin(&[
        "factory",
        "create",
        "batch",
        "clientId=loader",
        "acknowledge=false",
        "listenerThreads=3",
        "transactions=refused",
    ])
    .succeeds();
    let naming = done(NamingContext::at(&site.naming.http())).await;

    let factory = done(naming.factory("sales/batch")).await;
    let connection = done(factory.connect()).await;

    assert_eq!(
        (connection.client_id(), factory.options().listener_threads),
        ("loader", 3)
    );
    fails(ErrorKind::InUse, factory.connect()).await;
    assert!(
        in_time("the refusal", connection.transacted_session())
            .await
            .is_err()
    );
    fill(&connection, "orders", ["once"]).await;
    let mut consumer = done(connection.consumer("orders")).await;
    done(consumer.receive()).await;
    done(consumer.close()).await;
    assert_eq!(empty_out(&connection, "orders").await, [""; 0]);
}
