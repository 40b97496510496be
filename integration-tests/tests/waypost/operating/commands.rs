//! jmadmin's commands, across a domain of two servers.

use serde_json::json;
use waypost_client::{ConnectionFactory, Destination};
use waypost_integration_tests::{Process, Site, wait_until};

use super::{Domain, HOSTILE_NAME, assert_mentions, column, next};

#[test]
fn destinations_are_managed_through_any_broker() {
    let domain = Domain::start("");
    let _b = domain.site.broker("B");
    let at_a = |line: &str| domain.jmadmin(&format!("--broker {} {line}", domain.a.http()));
    assert_mentions(
        &at_a("create queue orders --server B --set maxMessages=9").succeeds(),
        &["sales/MQueues/orders at B"],
    );
    assert_mentions(
        &at_a("create queue orders").succeeds(),
        &["exists already at B"],
    );
    at_a("create queue orders --server A").fails_with(1, &["server B"]);
    at_a("create topic orders").fails_with(1, &["as a queue"]);
    at_a("create queue other --server C").fails_with(1, &["no server `C`", "A, B"]);
    at_a("create queue other --set maxMesages=1").fails_with(1, &["`maxMessages`"]);
    at_a("create stack other").fails_with(2, &["queue, topic"]);
    at_a("create topic prices --server A").succeeds();

    at_a("send orders one").succeeds();
    let all = at_a("--json -listAll").json();
    assert_eq!(
        (column(&all, "name"), column(&all, "server")),
        (
            vec![json!("orders"), json!("prices")],
            vec![json!("B"), json!("A")]
        )
    );
    for (field, value) in [
        ("depth", json!(1)),
        ("unacked", json!(0)),
        ("expired", json!(0)),
        ("consumers", json!(0)),
        ("active", json!(true)),
    ] {
        assert_eq!(
            at_a("--json -list sales/MQueues/orders").json()[0][field],
            value,
            "{field}"
        );
    }
    assert_eq!(column(&at_a("--json list p*").json(), "kind"), ["topic"]);
    at_a("list missing").fails_with(1, &["missing", "does not exist"]);

    at_a("close orders").succeeds();
    assert_eq!(domain.json("list orders")[0]["active"], false);
    at_a("-compact orders").succeeds();
    at_a("-delete orders").fails_with(1, &["1 message", "--force"]);
    assert_mentions(&at_a("purge orders").succeeds(), &["purged 1 message"]);
    for _idle_and_then_clean in 0..2 {
        at_a("compact orders").succeeds();
    }
    at_a("-delete orders").succeeds();
    assert_eq!(domain.site.lookup("sales/MQueues/orders"), None);
}

#[test]
fn a_live_setting_holds_at_once_and_after_a_restart() {
    let mut domain = Domain::start("Queues=q destination.q.overflow=reject");
    domain.run("set q maxmessages=1");
    domain.send("q", "one");
    domain.jmadmin("send q two").fails_with(1, &["maxMessages"]);
    domain.a.kill();
    domain.a.start();
    domain.jmadmin("send q two").fails_with(1, &["maxMessages"]);
    assert_eq!(
        domain.json("set q maxMessages="),
        json!([{"key": "maxMessages", "value": "none", "source": "default"}])
    );
    domain.send("q", "two");
    domain
        .jmadmin("set q deadQueue=q")
        .fails_with(1, &["its own dead queue"]);
}

#[test]
fn a_server_is_shut_down_shown_as_down_and_forgotten() {
    let domain = Domain::start("");
    let mut b = domain.site.broker_with("B", &["-DQueues=orders"]);
    assert_eq!(
        column(&domain.json("status")["brokers"], "up"),
        [true, true]
    );
    domain.jmadmin("forget B").fails_with(1, &["B"]);
    Process::run(domain.site.program("jmadmin").args([
        "-ns",
        &domain.site.naming.http(),
        "-shutdown",
        "B",
        "sales",
    ]))
    .succeeds();
    b.process().finish().succeeds();

    assert_eq!(
        column(&domain.json("status")["brokers"], "up"),
        [true, false]
    );
    assert_mentions(&domain.run("list"), &["orders", "home down"]);
    domain
        .jmadmin("purge orders")
        .fails_with(1, &["server B", "down"]);
    domain.run("forget B");
    assert_eq!(domain.json("list"), json!([]));
    assert_mentions(&domain.a.log(), &["asked DELETE /v1/servers/B: 200"]);
}

#[test]
fn it_works_without_the_naming_service_and_says_what_is_missing() {
    let mut domain = Domain::start("Queues=q");
    domain.site.naming.kill();
    domain.send("q", "one");
    assert_eq!(domain.json("list")[0]["depth"], 1);
    Site::unstarted()
        .jmadmin(&["list"])
        .fails_with(1, &["osagent"]);
    domain.site.naming.start();
    domain
        .jmadmin("--domain other list")
        .fails_with(1, &["`other`", "sales"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_are_disconnected_and_subscriptions_removed() {
    let domain = Domain::start("");
    let b = domain.site.broker_with("B", &["-DTopics=prices"]);
    let factory = ConnectionFactory::new(b.amqp())
        .client_id("app")
        .configure(|options| options.failover = false);
    let connection = factory.connect().await.unwrap();
    let mut consumer = connection
        .consumer(Destination::topic("prices"))
        .durable("audit")
        .await
        .unwrap();
    domain.send("prices", "one");
    let _held = next(&mut consumer).await;

    let client = domain.json("clients")[0].clone();
    assert_eq!(
        [&client["clientId"], &client["server"], &client["unacked"]],
        [&json!("app"), &json!("B"), &json!(1)]
    );
    assert_eq!(column(&domain.json("subscriptions"), "depth"), [1]);
    domain
        .jmadmin("subscriptions unsubscribe audit")
        .fails_with(1, &["consumer"]);
    domain.run(&format!(
        "clients disconnect {}",
        client["id"].as_str().unwrap()
    ));
    wait_until("the connection's end", || connection.is_closed());
    domain
        .jmadmin("clients disconnect app")
        .fails_with(1, &["no client `app`"]);
    domain.run("subscriptions unsubscribe audit");
    assert_eq!(domain.json("subscriptions"), json!([]));
    domain
        .jmadmin("transactions resolve 12 commit")
        .fails_with(1, &["no transaction `12`"]);
}

#[test]
fn a_link_leads_to_another_naming_services_domain() {
    let (domain, far) = (Domain::start("Queues=q"), Site::start());
    let _c = far.broker_with("C", &["--domain", "depot", "-DQueues=stock"]);
    domain.run(&format!("names link far {} depot", far.naming.http()));
    assert_mentions(&domain.run("names far"), &["far/MQueues/stock"]);
    assert!(column(&domain.json("names"), "name").contains(&json!("sales/MQueues/q")));
    domain.send("far/MQueues/stock", "one");
    assert_eq!(
        far.jmadmin(&["--domain", "depot", "--json", "list"]).json()[0]["depth"],
        1
    );
    domain
        .jmadmin("names unlink sales/MQueues/q")
        .fails_with(1, &["not a link"]);
    domain.run("names unlink far");
    assert_eq!(domain.site.lookup("far"), None);
}

#[test]
fn what_users_wrote_cannot_steer_a_terminal() {
    let domain = Domain::start("");
    let jmadmin = |arguments: &[&str]| domain.site.jmadmin(arguments).succeeds();
    let shown = [
        jmadmin(&["create", "queue", HOSTILE_NAME]),
        jmadmin(&[
            "send",
            HOSTILE_NAME,
            "\u{1b}[2J\u{9b}",
            "--property",
            "k\u{7}=\u{1b}]0;x",
        ]),
        jmadmin(&["list"]),
        jmadmin(&["--json", "list"]),
        jmadmin(&["browse", HOSTILE_NAME]),
        jmadmin(&["--json", "receive", HOSTILE_NAME, "--max-messages", "1"]),
        domain.a.log(),
    ];
    for text in shown {
        assert!(
            !text.contains(['\u{1b}', '\u{9b}', '\u{7}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(domain.json("list")[0]["name"], HOSTILE_NAME);
}
