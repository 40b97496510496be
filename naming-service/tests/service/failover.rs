use waypost_naming_service::{Condition, Entry, ErrorKind, Standing};

use super::*;

#[tokio::test]
async fn what_was_resolved_survives_an_outage_and_an_empty_return() {
    let naming = start().await;
    let (client, orders) = (naming.client, name("d/MQueues/orders"));
    let membership = client.join(
        "d",
        "A",
        ServerClaim::new("A"),
        broker("a1"),
        Duration::from_secs(2),
    );
    membership.joined().await.unwrap();
    client.bind(&orders, Entry::queue("A")).await.unwrap();
    let known = client.resolve(&orders).await;
    let before = membership.standing().borrow().clone();

    naming.service.stop().await;
    assert_eq!(client.resolve(&orders).await, known);
    let unknown = client.resolve(&name("d/MQueues/other")).await.unwrap_err();
    assert!(
        unknown.kind == ErrorKind::Unavailable && unknown.message.contains(&naming.url),
        "{unknown}"
    );

    let _empty =
        start_with(|options| options.listen = Some(naming.url.replace("http://", ""))).await;
    let rejoined = |now: &Standing| matches!(now, Standing::Joined { .. }) && *now != before;
    until("the broker is told to refill", async || {
        rejoined(&membership.standing().borrow())
    })
    .await;
    assert_eq!(
        client.resolve_now(&orders).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    assert_eq!(client.resolve(&orders).await, known);
}

#[tokio::test]
async fn the_cache_follows_changes_made_by_others() {
    let naming = start().await;
    let (reader, orders) = (
        NamingClient::new(&naming.url).unwrap(),
        name("d/MQueues/orders"),
    );
    naming
        .client
        .bind(&orders, Entry::queue("A"))
        .await
        .unwrap();
    assert_eq!(reader.resolve_cached(&orders).await, Ok(Entry::queue("A")));
    let _home = join(&naming.client, "A", "a1").await;
    until("the home shows", async || {
        reader
            .resolve_cached(&orders)
            .await
            .unwrap()
            .endpoints
            .len()
            == 1
    })
    .await;
    naming.client.unbind(&orders, Condition::Any).await.unwrap();
    until("the name is gone", async || {
        reader.resolve_cached(&orders).await.is_err()
    })
    .await;
}
