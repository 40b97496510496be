//! Measures how long sends pause when a cluster loses the owner of their queue.
//!
//! Three members with default settings share a PostgreSQL that syncs. One client is connected to
//! the owner and one to another member; each waits for every send, and every message is checked.

use std::time::Duration;

use waypost_integration_tests::{Cluster, Load, Receiving, Server, Site, wait_until};
use waypost_test_postgres::Postgres;

const ROUNDS: usize = 5;
const QUEUES: [&str; 6] = ["q0", "q1", "q2", "q3", "q4", "q5"];

#[tokio::main]
async fn main() {
    let (site, database) = (Site::start(), Postgres::start_with(&[]));
    let mut cluster = Cluster::start(&site, &vec![database.url(); 3], &[]);
    cluster.create_queues(&site, &QUEUES, &[]);
    println!("The longest send, in {ROUNDS} rounds each");
    for (signal, end) in [
        ("kill -9", Server::kill as fn(&mut Server)),
        ("SIGTERM", Server::stop),
    ] {
        let mut pauses = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            let measured = measure(&site, &mut cluster, round % 3, end).await;
            for (all, pause) in pauses.iter_mut().zip(measured) {
                all.push(pause);
            }
        }
        for (place, mut all) in ["the owner", "another member"].into_iter().zip(pauses) {
            all.sort();
            let (median, worst) = (all[ROUNDS / 2].as_millis(), all[ROUNDS - 1].as_millis());
            println!("{signal}, client at {place}: median {median} ms, worst {worst} ms");
        }
    }
}

async fn measure(
    site: &Site,
    cluster: &mut Cluster,
    owner: usize,
    end: fn(&mut Server),
) -> Vec<Duration> {
    wait_until("equal shares", || {
        cluster.shares(site).iter().all(|share| share.len() == 2)
    });
    let mut loads = Vec::new();
    for (offset, queue) in cluster.shares(site)[owner].iter().enumerate() {
        let mut urls: Vec<_> = cluster.members.iter().map(Server::amqp).collect();
        urls.rotate_left((owner + offset) % 3);
        let load = Load::start(&urls.join(","), queue, Receiving::AtOnce, 0).await;
        load.wait_for_progress();
        load.take_longest_send();
        loads.push(load);
    }
    end(&mut cluster.members[owner]);
    let mut pauses = Vec::new();
    for load in loads {
        load.wait_for_progress();
        pauses.push(load.take_longest_send());
        load.finish().await;
    }
    cluster.members[owner].start();
    pauses
}
