//! `jmadmin why` gives the true cause, and no other.

use waypost_integration_tests::{eventually, wait_until};

use super::{Domain, assert_mentions, column, next};

/// Waits until the findings have just these causes, and checks the sentences.
#[track_caller]
fn assert_causes(domain: &Domain, name: &str, causes: &[&str], words: &[&str]) {
    let mut last = Vec::new();
    eventually(&format!("the causes {causes:?}"), || {
        let found = column(&domain.detail(name)["findings"], "cause");
        if found != last {
            println!("{name}: {found:?}");
        }
        last = found;
        (last == causes).then_some(())
    });
    assert_mentions(&domain.run(&format!("why {name}")), words);
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_that_are_missing_choosy_idle_or_holding() {
    let domain = Domain::start("Queues=q destination.q.redeliveryDelay=1h");
    assert_causes(&domain, "q", &["empty"], &["empty"]);
    domain.send("q", "one");
    assert_causes(
        &domain,
        "q",
        &["no-consumer"],
        &["no consumer", "1 message is waiting"],
    );

    let connection = domain.connect().await;
    let choosy = connection
        .consumer("q")
        .selector("color = 'red'")
        .await
        .unwrap();
    assert_causes(
        &domain,
        "q",
        &["selector"],
        &["`color = 'red'`", "matches nothing"],
    );
    choosy.close().await.unwrap();

    let mut consumer = connection.consumer("q").prefetch(0).await.unwrap();
    assert_causes(&domain, "q", &["no-credit"], &["no credit"]);
    let held = next(&mut consumer).await;
    assert_causes(
        &domain,
        "q",
        &["unacknowledged"],
        &[
            "127.0.0.1",
            "holds 1 unacknowledged message, the oldest for",
        ],
    );
    held.fail();
    assert_causes(
        &domain,
        "q",
        &["redelivery-delay"],
        &["redeliveryDelay", "minutes"],
    );
}

#[test]
fn a_full_queue_a_forgotten_subscription_and_a_home_that_is_down() {
    let domain = Domain::start("");
    let mut b = domain.site.broker_with(
        "B",
        &["-DQueues=q", "-DTopics=t", "-Ddestination.q.maxMessages=1"],
    );
    domain.send("q", "one");
    let _blocked = domain.site.spawn_jmadmin(&["send", "q", "two"], b"");
    eventually("a blocked producer", || {
        domain
            .detail("q")
            .to_string()
            .contains("1 producer is blocked")
            .then_some(())
    });
    assert_causes(&domain, "q", &["blocked", "no-consumer"], &["maxMessages"]);

    domain.take_all("t --subscription audit --client-id app");
    domain.send("t", "a b");
    assert_causes(
        &domain,
        "t",
        &["unused-subscription"],
        &["`app/audit`", "pins 2 messages"],
    );
    assert_eq!(column(&domain.json("list --stuck"), "name"), ["q", "t"]);

    b.kill();
    assert_causes(&domain, "q", &["home-down"], &["server B", "down"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_in_doubt_until_it_is_resolved() {
    let domain = Domain::start("Queues=q");
    let (mut coordinator, mut slow) = (
        domain.site.broker("B"),
        domain.site.broker_with("C", &["-DQueues=other"]),
    );
    let connection = waypost_client::Connection::open(&coordinator.amqp())
        .await
        .unwrap();
    let session = connection.transacted_session().await.unwrap();
    for queue in ["q", "other"] {
        session
            .producer(queue)
            .await
            .unwrap()
            .send("x")
            .await
            .unwrap();
    }
    slow.pause();
    let _commit = tokio::spawn(async move { session.commit().await });
    wait_until("A's vote", || {
        domain
            .call("GET /metrics")
            .body
            .contains("\nwaypost_transactions_in_doubt 1")
    });
    coordinator.kill();
    slow.kill();

    let id = domain.json("transactions")[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_mentions(
        &domain.run("why q"),
        &["1 transaction is in doubt", &id, "sales/Servers/B"],
    );
    domain.run(&format!("transactions resolve {id} commit"));
    assert_causes(&domain, "q", &["no-consumer"], &["1 message"]);
}
