use waypost_naming_service::{Condition, Entry, ErrorKind};

use super::*;

fn link_to(naming: &Running, target: &str) -> Entry {
    Entry::link(vec![naming.url.clone()], name(target))
}

#[tokio::test]
async fn lookups_and_lists_follow_a_link() {
    let (here, there) = (start().await, start().await);
    let _home = join(&there.client, "A", "a1").await;
    there
        .client
        .bind(&name("d/MQueues/x"), Entry::queue("A"))
        .await
        .unwrap();
    here.client
        .bind(&name("other"), link_to(&there, "d"))
        .await
        .unwrap();

    let found = here.client.resolve(&name("other/MQueues/x")).await.unwrap();
    assert_eq!(
        (found.endpoints, found.target),
        (vec!["amqp://a1:1".into()], Some(name("d/MQueues/x")))
    );
    assert_eq!(
        here.client.list(&name("other/MQueues")).await.unwrap()[0].name,
        "x"
    );
    assert_eq!(
        here.client
            .resolve(&name("other/MQueues/y"))
            .await
            .unwrap_err()
            .kind,
        ErrorKind::NotFound
    );
    let change = here
        .client
        .bind(&name("other/MQueues/y"), Entry::queue("A"))
        .await
        .unwrap_err();
    assert_eq!(change.kind, ErrorKind::CannotProceed);

    there.service.stop().await;
    let cut = here
        .client
        .resolve_now(&name("other/MQueues/x"))
        .await
        .unwrap_err();
    assert_eq!(
        (cut.kind, cut.rest),
        (ErrorKind::CannotProceed, Some(name("MQueues/x")))
    );
    assert_eq!(
        here.http("GET", "/v1/names/other?follow=false", "").await.1["kind"],
        "link"
    );
    assert!(
        here.client
            .unbind(&name("other"), Condition::Any)
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn loops_are_refused_when_bound_and_when_followed() {
    let (one, two) = (start().await, start().await);
    assert!(
        one.client
            .bind(&name("self"), link_to(&one, "self/x"))
            .await
            .unwrap_err()
            .is_loop
    );
    one.client
        .bind(&name("a"), link_to(&two, "b"))
        .await
        .unwrap();
    assert!(
        two.client
            .bind(&name("b"), link_to(&one, "a"))
            .await
            .unwrap_err()
            .is_loop
    );

    two.client
        .bind(&name("b/back"), link_to(&one, ""))
        .await
        .unwrap();
    let looped = one.client.resolve(&name("a/back/a/x")).await.unwrap_err();
    assert!(
        looped.is_loop && looped.kind == ErrorKind::CannotProceed,
        "{looped}"
    );
}
