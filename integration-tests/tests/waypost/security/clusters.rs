//! What brokers do for each other unasked, where each must first prove who it is.

use waypost_integration_tests::{drain_numbers, send_numbers};
use waypost_test_postgres::Postgres;

use super::{Secured, was_allowed};

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_keeps_its_rights_and_its_forward_through_the_loss_of_either_member() {
    let (secured, database) = (Secured::start(), Postgres::start());
    let single = secured.first_broker().await;
    let mut members = secured.cluster(&database);
    for line in [
        "create queue guarded.in --server C",
        "create queue guarded.out --server A",
        "forward add on --from guarded.in --to guarded.out",
    ] {
        secured.jmadmin("admin", line).succeeds();
    }
    let consumer = secured.connect("consumer", &single).await.unwrap();

    for (lost, numbers) in [(0, 0..50), (1, 50..100)] {
        members[lost].kill();
        let survivor = &members[1 - lost];

        let stranger = secured.connect("nobody", survivor).await.unwrap();
        assert!(!was_allowed(stranger.send("guarded.in", "x").await));
        let producer = secured.connect("producer", survivor).await.unwrap();
        send_numbers(&producer, "guarded.in", numbers.clone()).await;
        drain_numbers(&consumer, "guarded.out", numbers).await;
        members[lost].start();
    }
}
