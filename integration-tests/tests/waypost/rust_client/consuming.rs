use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{Barrier, mpsc};
use waypost_client::{Acknowledge, ListenerPool, Prefetch};
use waypost_integration_tests::wait_until;

use super::*;

fn first_time(range: std::ops::Range<usize>) -> Vec<(String, u32)> {
    numbers(range).into_iter().map(|text| (text, 1)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_close_marks_what_was_seen_and_not_what_was_prefetched() {
    let Stage { connection, .. } = &Stage::new().await;
    for (queue, mode, expected) in [
        (
            "client",
            Acknowledge::Client,
            [vec![("0".into(), 2)], first_time(1..4)].concat(),
        ),
        ("auto", Acknowledge::Auto, first_time(1..4)),
        ("dups", Acknowledge::DupsOk, first_time(1..4)),
    ] {
        fill(connection, queue, numbers(0..4)).await;
        let mut consumer = done(connection.consumer(queue).acknowledge(mode)).await;
        done(consumer.receive()).await;
        done(consumer.close()).await;
        assert_eq!(counted(connection, queue).await, expected, "{queue}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_outcome_has_its_effect() {
    let Stage { connection, .. } = &Stage::new().await;
    fill(
        connection,
        "orders",
        ["good", "failing", "declined", "hopeless"],
    )
    .await;
    let mut consumer = done(connection.consumer("orders").limit(4)).await;
    let deliveries: Vec<_> = done((&mut consumer).try_collect()).await;
    let [good, failing, declined, hopeless] = <[Delivery; 4]>::try_from(deliveries).unwrap();

    for written in [
        good.acknowledge(),
        failing.fail(),
        declined.release(),
        hopeless.reject("no such goods"),
    ] {
        done(written).await;
    }
    done(consumer.close()).await;

    assert_eq!(
        counted(connection, "orders").await,
        [("failing".into(), 2), ("declined".into(), 1)]
    );
    let mut dead = done(connection.consumer("SYSTEM_DEADMESSAGES_QUEUE")).await;
    assert_eq!(take(&mut dead, 1).await, ["hopeless"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn recover_replays_in_order_and_one_call_acknowledges_all() {
    let Stage { connection, .. } = &Stage::new().await;
    fill(connection, "orders", numbers(0..3)).await;
    let mut consumer = done(connection.consumer("orders")).await;
    done(consumer.receive()).await;
    done(consumer.receive()).await;

    consumer.recover();

    for expected in [("0", 2), ("1", 2), ("2", 1)] {
        let delivery = done(consumer.receive()).await;
        assert_eq!(
            (delivery.text().unwrap(), delivery.delivery_count()),
            expected
        );
    }
    consumer.acknowledge_all();
    done(consumer.close()).await;
    assert_eq!(counted(connection, "orders").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_holds_no_more_than_its_prefetch_or_limit() {
    let stage = Stage::new().await;
    let connection = &stage.connection;
    // The messages taken, and what a second consumer then finds.
    for (queue, prefetch, limit, taken, left) in [
        ("pull", Prefetch::messages(0), u64::MAX, 2, 2..20),
        (
            "above-threshold",
            Prefetch::messages(6).threshold(2),
            u64::MAX,
            3,
            6..20,
        ),
        (
            "at-threshold",
            Prefetch::messages(6).threshold(2),
            u64::MAX,
            4,
            10..20,
        ),
        ("limit", Prefetch::default(), 5, 1, 5..20),
    ] {
        fill(connection, queue, numbers(0..20)).await;
        let mut consumer = done(connection.consumer(queue).prefetch(prefetch).limit(limit)).await;
        assert_eq!(take(&mut consumer, taken).await, numbers(0..taken));
        wait_until(queue, || {
            stage.figure(queue, "unacked") as usize == left.start - taken
        });
        assert_eq!(empty_out(connection, queue).await, numbers(left), "{queue}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_byte_limit_slows_fetching_and_loses_nothing() {
    let Stage { connection, .. } = &Stage::new().await;
    let bodies: Vec<String> = (0..60).map(|number| format!("{number:5000}")).collect();
    fill(connection, "orders", bodies.clone()).await;

    let mut consumer = done(
        connection
            .consumer("orders")
            .prefetch(Prefetch::messages(20).bytes(12_000)),
    )
    .await;

    assert!(take(&mut consumer, 60).await == bodies);
}

#[tokio::test(flavor = "multi_thread")]
async fn asking_an_empty_queue_returns_with_any_prefetch() {
    let Stage { connection, .. } = &Stage::new().await;
    fill(connection, "orders", ["unselected"]).await;
    for prefetch in [0, 1, 1000] {
        let mut consumer = done(
            connection
                .consumer("orders")
                .selector("wanted")
                .prefetch(prefetch),
        )
        .await;
        assert!(done(consumer.receive_no_wait()).await.is_none());
        assert!(
            done(consumer.receive_timeout(Duration::from_millis(20)))
                .await
                .is_none()
        );

        done(connection.send(
            "orders",
            Message::from("selected").with_property("wanted", true),
        ))
        .await;

        done(consumer.receive_no_wait())
            .await
            .expect("the message just sent")
            .acknowledge();
        done(consumer.close()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_ends_with_the_queue_and_takes_nothing() {
    let Stage { connection, .. } = &Stage::new().await;
    fill(connection, "orders", numbers(0..25)).await;

    for prefetch in [0, 10, 25, 1000] {
        let browser = done(connection.consumer("orders").prefetch(prefetch).browse()).await;
        let texts = browser.map(|message| message.unwrap().text().unwrap().to_owned());
        assert_eq!(
            in_time("browsing", texts.collect::<Vec<_>>()).await,
            numbers(0..25)
        );
    }
    assert_eq!(counted(connection, "orders").await, first_time(0..25));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_that_fails_or_panics_ends_in_the_dead_queue() {
    let Stage { connection, .. } = &Stage::with(&["-Ddestination.*.redeliveryLimit=2"]).await;
    fill(connection, "orders", ["fails", "panics", "works"]).await;
    let mut pool = connection.listener_pool();
    let listener = |message: Message| async move {
        assert_ne!(message.text().unwrap(), "panics");
        (message.text().unwrap() == "works")
            .then_some(())
            .ok_or("no stock")
    };
    pool.listen(done(connection.consumer("orders")).await, listener)
        .unwrap();

    let mut dead = take(
        &mut done(connection.consumer("SYSTEM_DEADMESSAGES_QUEUE")).await,
        2,
    )
    .await;
    done(pool.close()).await;

    dead.sort();
    assert_eq!(dead, ["fails", "panics"]);
    assert_eq!(counted(connection, "orders").await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_runs_its_size_at_once_over_several_consumers_and_keeps_groups_in_order() {
    let Stage { connection, .. } = &Stage::new().await;
    let mut pool = ListenerPool::new(2);
    let (pair, (report, mut reports)) = (Arc::new(Barrier::new(2)), mpsc::unbounded_channel());
    for queue in ["north", "south"] {
        fill(
            connection,
            queue,
            numbers(0..20)
                .into_iter()
                .map(|text| Message::from(text).with_group(queue)),
        )
        .await;
        let (pair, report) = (pair.clone(), report.clone());
        let listener = move |message: Message| {
            let (pair, report) = (pair.clone(), report.clone());
            async move {
                report.send((queue, message.text().unwrap().to_owned()))?;
                // Passed only by two calls at once, which must be of different groups.
                pair.wait().await;
                Ok::<_, mpsc::error::SendError<_>>(())
            }
        };
        pool.listen(done(connection.consumer(queue)).await, listener)
            .unwrap();
    }

    for number in numbers(0..20) {
        let mut calls = [
            in_time("a call", reports.recv()).await,
            in_time("a call", reports.recv()).await,
        ];
        calls.sort();
        assert_eq!(
            calls,
            [Some(("north", number.clone())), Some(("south", number))]
        );
    }
    done(pool.close()).await;
}

#[test]
fn a_blocking_listener_can_use_the_blocking_client() {
    use waypost_client::blocking::Connection;
    let site = Site::start();
    let broker = site.broker("A");
    let connection = Connection::open(&broker.amqp()).unwrap();
    let mut pool = connection.listener_pool();
    let service = connection.clone();
    let echo = move |request: Message| service.reply(&request, request.text()?);
    pool.listen(
        connection.consumer("echo", |options| options).unwrap(),
        echo,
    )
    .unwrap();

    let reply = connection
        .requestor("echo")
        .unwrap()
        .request("lemons", Duration::from_secs(90));

    assert_eq!(reply.unwrap().text().unwrap(), "lemons");
    pool.close().unwrap();
    connection.close().unwrap();
}
