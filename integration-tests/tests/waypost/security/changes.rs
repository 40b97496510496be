//! Changes to users and roles, and what must not change them.

use waypost_client::NamingContext;
use waypost_integration_tests::{PATIENCE, in_time, wait_until};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn changes_reach_connections_that_are_open_at_another_broker() {
    let secured = Secured::start();
    let (_home, gateway) = (secured.first_broker().await, secured.broker("B"));
    secured
        .jmadmin("admin", "create queue guarded.q --server A")
        .succeeds();
    let reader = secured.connect("consumer", &gateway).await.unwrap();
    let mut consumer = reader.consumer("guarded.q").await.unwrap();
    let writer = secured.connect("producer", &gateway).await.unwrap();
    let producer = writer.producer("guarded.q").await.unwrap();
    let idler = secured.connect("nobody", &gateway).await.unwrap();

    secured
        .jmadmin("admin", "role unassign consumer consumer")
        .succeeds();
    assert!(!was_allowed(
        in_time("the detach", consumer.receive()).await
    ));
    producer.send("still allowed").await.unwrap();
    secured
        .jmadmin("security", "role grant nobody consumer guarded.q")
        .succeeds();
    assert_eq!(
        idler
            .consumer("guarded.q")
            .await
            .unwrap()
            .receive()
            .await
            .unwrap()
            .text()
            .unwrap(),
        "still allowed"
    );

    secured.jmadmin("admin", "user delete producer").succeeds();
    wait_until("the removed user's connection to close", || {
        writer.is_closed()
    });
    let changed = secured
        .jmadmin("nobody", "--json user password nobody")
        .json();
    wait_until("the old password's connection to close", || {
        idler.is_closed()
    });
    let password = changed["password"].as_str().unwrap();
    secured
        .factory(&gateway)
        .credentials("nobody", password)
        .connect()
        .await
        .unwrap();

    secured
        .jmadmin("admin", "user add consumer")
        .fails_with(1, &["exists"]);
    secured
        .jmadmin("admin", "role revoke consumer producer x")
        .fails_with(1, &["no producer right"]);
    secured
        .jmadmin("monitor", "user list")
        .fails_with(1, &["the role `admin`"]);
    assert!(
        !secured
            .jmadmin("admin", "user list")
            .succeeds()
            .contains("producer")
    );
    assert_eq!(
        secured
            .call("admin", &gateway, "DELETE /v1/users/admin", json!({}))
            .await
            .status,
        409
    );
}

/// Who may send to `guarded.q` over AMQP.
async fn senders(secured: &Secured, broker: &Server) -> Vec<&'static str> {
    let mut allowed = Vec::new();
    for user in USERS {
        let send = async {
            secured
                .connect(user, broker)
                .await?
                .send("guarded.q", "x")
                .await
        };
        if was_allowed(in_time("a send", send).await) {
            allowed.push(user);
        }
    }
    assert!(!was_allowed(secured.factory(broker).connect().await));
    allowed
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_stay_with_the_naming_service_down_or_emptied() {
    let mut secured = Secured::start();
    let (mut a, mut b, mut away) = (
        secured.first_broker().await,
        secured.broker("B"),
        secured.broker("C"),
    );
    secured
        .administer(&b, "PUT /v1/destinations/guarded.q", json!({}))
        .await;
    away.stop();
    secured
        .administer(&a, "DELETE /v1/users/producer", json!({}))
        .await;
    secured
        .administer(
            &a,
            "PATCH /v1/users/nobody",
            json!({ "addRoles": ["producer"] }),
        )
        .await;
    assert_eq!(senders(&secured, &b).await, ["nobody"]);

    secured.site.naming.kill();
    a.kill();
    b.kill();
    b.start();
    assert_eq!(senders(&secured, &b).await, ["nobody"]);
    assert_eq!(
        secured
            .call("admin", &b, "DELETE /v1/users/nobody", json!({}))
            .await
            .status,
        503
    );

    // The broker that missed the changes is the first to refill, and must not undo them.
    b.kill();
    secured.site.naming.lose_data();
    secured.site.naming.start();
    away.start();
    b.start();
    assert_eq!(senders(&secured, &b).await, ["nobody"]);
    let newcomer = secured.broker("D");
    assert_eq!(senders(&secured, &newcomer).await, ["nobody"]);
    let caught_up = async {
        while secured
            .call("producer", &away, "GET /v1/session", json!({}))
            .await
            .status
            != 401
        {
            tokio::time::sleep(PATIENCE / 1000).await;
        }
    };
    in_time("the broker that was away to catch up", caught_up).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_finds_a_secured_domain_by_name_and_logs_in_by_certificate() {
    let secured = Secured::start();
    let broker = secured.first_broker().await;
    secured
        .jmadmin("producer", "send guarded.q hello")
        .succeeds();
    let showing = |user: &str| {
        secured.factory(&broker).configure(|options| {
            options.naming = format!("https://{}", secured.site.naming.http_port());
            options.tls_cert = Some(secured.file(&format!("client-{user}.pem")));
            options.tls_key = Some(secured.file(&format!("client-{user}.key")));
        })
    };
    let naming = NamingContext::with_options(showing("consumer").options().clone())
        .await
        .unwrap();
    let queue = naming.queue("sales/MQueues/guarded.q").await.unwrap();
    assert_eq!(
        queue
            .consumer()
            .await
            .unwrap()
            .receive()
            .await
            .unwrap()
            .text()
            .unwrap(),
        "hello"
    );
    assert!(!was_allowed(queue.send("not a producer").await));
    assert!(!was_allowed(showing("stranger").connect().await));
}
