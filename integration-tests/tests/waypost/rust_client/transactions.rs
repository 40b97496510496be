use waypost_client::Acknowledge;
use waypost_integration_tests::{Forwarder, wait_until};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_restores_the_order_and_counts_only_what_was_received() {
    let Stage { connection, .. } = &Stage::new().await;
    for prefetch in [0, 3, 1000] {
        fill(connection, "in", numbers(0..6)).await;
        let session = done(connection.transacted_session()).await;
        let mut consumer = done(session.consumer("in").prefetch(prefetch)).await;
        let producer = done(session.producer("out")).await;
        take(&mut consumer, 2).await;
        done(producer.send_pipelined("never")).await;

        done(session.rollback()).await;

        for (number, count) in numbers(0..6).into_iter().zip([2, 2, 1, 1, 1, 1]) {
            let delivery = done(consumer.receive()).await;
            assert_eq!(
                (text(&delivery), delivery.delivery_count()),
                (number, count),
                "prefetch {prefetch}"
            );
        }
        done(producer.send_pipelined("kept")).await;
        done(consumer.close()).await;
        done(session.commit()).await;
        done(session.commit()).await;
        done(producer.send("abandoned")).await;
        done(session.close()).await;
        fails(ErrorKind::Closed, producer.send("late")).await;
        assert_eq!(empty_out(connection, "in").await, [""; 0]);
        assert_eq!(empty_out(connection, "out").await, ["kept"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_client_acknowledgement_only_the_acknowledged_join() {
    let Stage { connection, .. } = &Stage::new().await;
    fill(connection, "in", ["left", "taken"]).await;
    let session = done(connection.transacted_session()).await;
    let mut consumer = done(
        session
            .consumer("in")
            .acknowledge(Acknowledge::Client)
            .limit(2),
    )
    .await;
    let left = done(consumer.receive()).await;
    done(consumer.receive()).await.acknowledge();

    done(session.commit()).await;

    left.release();
    done(consumer.close()).await;
    assert_eq!(counted(connection, "in").await, [("left".into(), 1)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_send_fails_the_commit_and_the_next_transaction_works() {
    let Stage { connection, .. } = &Stage::new().await;
    let session = done(connection.transacted_session()).await;
    let producer = done(session.anonymous_producer()).await;
    done(producer.send_to("out", "fine")).await;
    done(producer.send_pipelined_to("$temp.gone", "refused")).await;

    fails(ErrorKind::RolledBack, session.commit()).await;

    done(producer.send_to("out", "next")).await;
    done(session.commit()).await;
    assert_eq!(empty_out(connection, "out").await, ["next"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn output_never_commits_when_its_unacknowledged_input_was_lost() {
    let stage = Stage::new().await;
    fill(&stage.connection, "in", ["order"]).await;
    let forwarder = Forwarder::to(stage.broker.amqp_port().address());
    let connection = done(Connection::open(&forwarder.address().to_string())).await;
    let session = done(connection.transacted_session()).await;
    let mut consumer = done(session.consumer("in").acknowledge(Acknowledge::Client)).await;
    let producer = done(session.producer("out")).await;
    done(consumer.receive()).await;
    let mut events = connection.events();

    forwarder.cut();
    forwarder.restore();
    in_time("the interruption", events.next()).await;

    fails(ErrorKind::RolledBack, producer.send("invoice")).await;
    fails(ErrorKind::ConnectionLost, consumer.acknowledge_all()).await;
    fails(ErrorKind::RolledBack, session.commit()).await;
    assert_eq!(take(&mut consumer, 1).await, ["order"]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    BeforeCommit,
    OfTheDischarge,
    OfTheAnswer,
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_lost_connection_the_commit_says_what_happened() {
    let Stage {
        connection: direct,
        broker,
        site,
    } = &Stage::new().await;
    let other = site.broker("B");
    site.jmadmin(&["create", "queue", "far", "--server", "B"])
        .succeeds();
    fill(direct, "in", [""; 0]).await;
    for (entry, output) in [(broker, "near"), (broker, "far"), (&other, "near")] {
        fill(direct, output, [""; 0]).await;
        for loss in [Loss::BeforeCommit, Loss::OfTheDischarge, Loss::OfTheAnswer] {
            let forwarder = Forwarder::to(entry.amqp_port().address());
            let connection = done(Connection::open(&forwarder.address().to_string())).await;
            let session = done(connection.transacted_session()).await;
            fill(direct, "in", ["order"]).await;
            let mut consumer = done(session.consumer("in")).await;
            let producer = done(session.producer(output)).await;
            done(consumer.receive()).await;
            done(producer.send("invoice")).await;
            let mut events = connection.events();
            match loss {
                Loss::BeforeCommit => {
                    forwarder.cut();
                    in_time("the interruption", events.next()).await;
                }
                Loss::OfTheDischarge => forwarder.swallow_requests(),
                Loss::OfTheAnswer => forwarder.swallow_replies(),
            }

            let mut invoices = done(direct.consumer(output)).await;
            let interrupt = async {
                match loss {
                    Loss::BeforeCommit => {}
                    Loss::OfTheDischarge => {
                        wait_until("the discharge", || forwarder.swallowed_bytes() > 0)
                    }
                    Loss::OfTheAnswer => assert_eq!(take(&mut invoices, 1).await, ["invoice"]),
                }
                forwarder.cut();
                forwarder.restore();
            };
            let (outcome, ()) =
                tokio::join!(biased; in_time("the commit", session.commit()), interrupt);

            let case = format!("{loss:?} at {} to {output}: {outcome:?}", entry.amqp());
            if loss == Loss::OfTheAnswer {
                assert!(outcome.is_ok(), "{case}");
            } else {
                assert_eq!(
                    outcome.map_err(|error| error.kind()),
                    Err(ErrorKind::RolledBack),
                    "{case}"
                );
                assert!(done(consumer.receive()).await.is_redelivered(), "{case}");
                done(producer.send("second invoice")).await;
                done(session.commit()).await;
                assert_eq!(take(&mut invoices, 1).await, ["second invoice"], "{case}");
            }
            assert!(done(consumer.receive_no_wait()).await.is_none(), "{case}");
            assert!(done(invoices.receive_no_wait()).await.is_none(), "{case}");
            done(invoices.close()).await;
            done(connection.close()).await;
        }
    }
}
