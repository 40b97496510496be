use std::time::Duration;

use waypost_client::Destination;

use super::*;

const PRICES: &str = "topic://prices";

#[tokio::test(flavor = "multi_thread")]
async fn a_durable_subscription_needs_a_client_id_and_lasts_until_unsubscribed() {
    let Stage {
        connection: nameless,
        broker,
        ..
    } = &Stage::new().await;
    assert_eq!(nameless.client_id(), "default_user");
    assert!(
        fails(
            ErrorKind::Invalid,
            nameless.consumer(PRICES).durable("audit")
        )
        .await
        .contains("default_user")
    );
    let named = done(factory(broker).client_id("accounts").connect()).await;
    let audit = done(named.consumer(PRICES).durable("audit")).await;
    fails(ErrorKind::InUse, named.unsubscribe("audit")).await;
    done(audit.close()).await;

    fill(nameless, PRICES, ["while away"]).await;
    let mut audit = done(named.consumer(PRICES).durable("audit")).await;
    assert_eq!(take(&mut audit, 1).await, ["while away"]);
    done(audit.close()).await;

    done(named.unsubscribe("audit")).await;
    fails(ErrorKind::NotFound, named.unsubscribe("audit")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn shared_subscriptions_divide_the_messages_with_or_without_a_client_id() {
    let Stage {
        connection: nameless,
        broker,
        ..
    } = &Stage::new().await;
    let named = &done(factory(broker).client_id("accounts").connect()).await;
    for (connection, durable) in [
        (nameless, false),
        (nameless, true),
        (named, false),
        (named, true),
    ] {
        let open = || match durable {
            true => connection
                .consumer(PRICES)
                .shared_durable("work")
                .prefetch(0),
            false => connection.consumer(PRICES).shared("work").prefetch(0),
        };
        let (mut one, mut other) = (done(open()).await, done(open()).await);
        fill(nameless, PRICES, numbers(0..2)).await;

        assert_eq!(
            [take(&mut one, 1).await, take(&mut other, 1).await].concat(),
            numbers(0..2)
        );

        done(one.close()).await;
        done(other.close()).await;
        assert_eq!(
            in_time("unsubscribing", connection.unsubscribe("work"))
                .await
                .is_ok(),
            durable
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_local_tells_two_connections_without_client_ids_apart() {
    let Stage {
        connection, broker, ..
    } = &Stage::new().await;
    let mut subscriber = done(connection.consumer(PRICES).no_local()).await;

    fill(connection, PRICES, ["mine"]).await;
    fill(&connect(broker).await, PRICES, ["theirs"]).await;

    assert_eq!(take(&mut subscriber, 1).await, ["theirs"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_reply_is_not_taken_for_the_next_requests() {
    let Stage {
        connection, broker, ..
    } = &Stage::new().await;
    let service = connect(broker).await;
    let mut requests = done(service.consumer("quotes")).await;
    let mut requestor = done(connection.requestor("quotes")).await;
    fails(
        ErrorKind::TimedOut,
        requestor.request("lemons", Duration::from_millis(100)),
    )
    .await;

    let answer_both = async {
        for _ in 0..2 {
            let request = done(requests.receive()).await;
            done(service.reply(&request, format!("{} cost 1", text(&request)))).await;
        }
    };
    let (reply, ()) = tokio::join!(
        done(requestor.request("limes", Duration::from_secs(90))),
        answer_both
    );

    assert_eq!(reply.text().unwrap(), "limes cost 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_topic_is_gone_once_deleted() {
    let Stage { connection, .. } = &Stage::new().await;
    let topic = done(connection.temporary_topic()).await;
    let address = Destination::from(&topic);
    let mut subscriber = done(connection.consumer(&topic)).await;
    done(connection.send(&topic, "hello")).await;
    assert_eq!(take(&mut subscriber, 1).await, ["hello"]);
    done(subscriber.close()).await;

    done(topic.delete()).await;

    fails(ErrorKind::NotFound, connection.send(address, "late")).await;
}
