//! Qpid JMS and python-qpid-proton, each in a process that prints its history as JSON lines.
//!
//! Both are told their brokers, and a file whose appearance stops their producers.

use tempfile::TempDir;
use waypost_client::{Connection, Destination};
use waypost_history::Record;
use waypost_integration_tests::{Process, repository};

use crate::domain::{Domain, lock};

/// The shared durable subscription that Qpid JMS reads.
pub const SUBSCRIPTION: &str = "jms-shared";
pub const TOPIC: &str = "news.A";
/// The queue at which Python competes with a Rust consumer.
pub const QUEUE: &str = "done.C";

pub struct StockClients {
    clients: [(&'static str, Process); 2],
    folder: TempDir,
}

/// A subscription that is checked for losses must be older than the first message.
pub async fn subscribe(domain: &Domain) {
    let subscribed = async {
        let connection = Connection::open(&domain.urls[0]).await?;
        let consumer = connection.consumer(Destination::topic(TOPIC));
        consumer.shared_durable(SUBSCRIPTION).await?;
        connection.close().await
    };
    subscribed.await.expect("a shared subscription");
}

impl StockClients {
    pub fn start(domain: &Domain) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let (site, stop) = (lock(&domain.site), folder.path().join("stop"));
        let tests = repository().join("integration-tests");
        let built = tests.join("jms/faults/target").display().to_string();
        let mut java = site.command("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"])
            .arg(format!("{built}/classes:{built}/lib/*"))
            .args(["io.waypost.faults.FaultClient", &domain.urls.join(",")])
            .arg(&stop)
            .args([TOPIC, SUBSCRIPTION]);
        let mut python = site.command(tests.join("clients/python/.venv/bin/python"));
        python
            .arg(tests.join("clients/python/fault_client.py"))
            .arg(domain.urls.join(","))
            .arg(&stop)
            .arg(QUEUE);
        let mut clients = [
            ("jms", Process::spawn(&mut java)),
            ("python", Process::spawn(&mut python)),
        ];
        for (_, client) in &mut clients {
            client.wait_for_output("send-ended");
        }
        Self { clients, folder }
    }

    pub fn stop_producers(&mut self) {
        std::fs::write(self.folder.path().join("stop"), "").expect("a writable folder");
        for (_, client) in &mut self.clients {
            client.wait_for_output("the producer has stopped");
        }
    }

    /// Ends the clients.
    pub fn history(&mut self) -> Vec<Record> {
        let mut history = Vec::new();
        for (name, client) in &mut self.clients {
            if !client.is_running() {
                let what = format!("the {name} client has ended early");
                history.push(Record::Leftover { what });
            }
            client.kill();
            let parse = |line| serde_json::from_str::<Record>(line).expect("a record");
            history.extend(client.stdout().lines().map(parse));
        }
        history
    }

    pub fn logs(&self) -> impl Iterator<Item = (String, String)> {
        let log = |(name, client): &(&str, Process)| (name.to_string(), client.stderr());
        self.clients.iter().map(log)
    }
}
