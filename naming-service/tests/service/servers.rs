use serde_json::json;
use waypost_naming_service::{Entry, ErrorKind};

use super::*;

#[tokio::test]
async fn endpoints_rotate_and_a_destination_outlives_its_home() {
    let naming = start().await;
    let members = [
        join(&naming.client, "A", "a1").await,
        join(&naming.client, "A", "a2").await,
    ];
    let _other = join(&naming.client, "B", "b1").await;
    naming
        .client
        .bind(&name("d/MQueues/orders"), Entry::queue("A"))
        .await
        .unwrap();

    let endpoints = async |text| naming.client.resolve(&name(text)).await.unwrap().endpoints;
    let first = endpoints("d/MQueues/orders").await;
    assert_eq!(endpoints("d/MQueueFactory").await.len(), 3);
    assert_eq!(
        endpoints("d/MQueues/orders").await,
        [first[1].as_str(), &first[0]]
    );
    assert_eq!(
        endpoints("d/Servers/B/SYSTEM_EVENTS").await,
        ["amqp://b1:1"]
    );
    assert_eq!(
        naming.http("GET", "/v1/names/d/Servers/B", "").await.1,
        json!({"kind": "server", "store": "B", "endpoints": ["amqp://b1:1"], "brokers": [broker("b1")]})
    );

    for member in members {
        member.leave().await;
    }
    assert_eq!(
        naming.http("GET", "/v1/names/d/MQueues/orders", "").await.1,
        json!({"kind": "queue", "server": "A", "endpoints": []})
    );
}

#[tokio::test]
async fn a_server_name_is_one_stores_until_replaced_or_forgotten() {
    let naming = start().await;
    let (client, orders) = (&naming.client, name("d/MQueues/orders"));
    let first = join(client, "A", "a1").await;
    client.bind(&orders, Entry::topic("A")).await.unwrap();
    client
        .bind(
            &name("d/Subscriptions/s"),
            Entry::subscription(orders.clone()),
        )
        .await
        .unwrap();
    client
        .bind(&name("elsewhere/MQueues/orders"), Entry::queue("A"))
        .await
        .unwrap();

    let mut claim = ServerClaim::new("new-store");
    let refusal = client
        .join("d", "A", claim.clone(), broker("a2"), LONG_LEASE)
        .joined()
        .await
        .unwrap_err();
    assert!(
        refusal.message.contains("amqp://a1:1") && refusal.message.contains("--replace"),
        "{refusal}"
    );
    claim.replace = true;
    assert_eq!(
        client
            .claim_server("d", "A", &claim)
            .await
            .unwrap_err()
            .kind,
        ErrorKind::InUse
    );
    assert_eq!(
        client.forget_server("d", "A").await.unwrap_err().kind,
        ErrorKind::InUse
    );

    let second = client.join("d", "A", claim, broker("a2"), LONG_LEASE);
    first.leave().await;
    second.joined().await.unwrap();
    assert_eq!(
        client.resolve(&orders).await.unwrap().endpoints,
        ["amqp://a2:1"]
    );

    second.leave().await;
    assert_eq!(client.forget_server("d", "A").await, Ok(3));
    assert_eq!(
        client.resolve(&orders).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    client
        .resolve(&name("elsewhere/MQueues/orders"))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_client_id_is_exclusive_until_its_lease_lapses() {
    let naming = start().await;
    let (client, id) = (&naming.client, name("d/Clients/app"));
    assert_eq!(
        client
            .bind(&id, Entry::client("A", "a1"))
            .await
            .unwrap_err()
            .kind,
        ErrorKind::NoLease
    );
    assert_eq!(client.renew_lease("a1", LONG_LEASE).await, Ok(true));
    client.renew_lease("b1", LONG_LEASE).await.unwrap();
    client.bind(&id, Entry::client("A", "a1")).await.unwrap();
    assert_eq!(
        client
            .bind(&id, Entry::client("B", "b1"))
            .await
            .unwrap_err()
            .kind,
        ErrorKind::AlreadyBound
    );

    assert_eq!(
        client.renew_lease("a1", Duration::from_millis(100)).await,
        Ok(false)
    );
    until("the id is free", async || {
        client.bind(&id, Entry::client("B", "b1")).await.is_ok()
    })
    .await;
}
