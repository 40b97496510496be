//! Moves and backups cross between brokers, which must then show each other who they are.

use waypost_test_postgres::Postgres;

use super::Secured;

#[tokio::test(flavor = "multi_thread")]
async fn the_admin_drains_a_server_into_a_cluster_and_backs_one_up_through_another() {
    let (secured, database) = (Secured::start(), Postgres::start());
    let a = secured.first_broker().await;
    let members = secured.cluster(&database);
    let connection = secured.connect("admin", &a).await.unwrap();
    connection.send("orders", "lemons").await.unwrap();

    let through_member = format!("--broker https://{}", members[1].http_port());
    for command in ["backup A a.sqlite", "drain A --to C"] {
        let line = format!("{through_member} {command}");
        secured.jmadmin("admin", &line).succeeds();
    }
    assert!(secured.file("a.sqlite").is_file());
    let at_member = secured.connect("admin", &members[0]).await.unwrap();
    let mut consumer = at_member.consumer("orders").await.unwrap();
    assert_eq!(consumer.receive().await.unwrap().text().unwrap(), "lemons");
}
