use waypost_integration_tests::{Process, Site};

#[test]
fn each_prints_what_it_promises() {
    let site = Site::start();
    let _brokers = (site.broker("A"), site.broker("B"));
    site.jmadmin(&["create", "queue", "orders", "--server", "A"])
        .succeeds();
    site.jmadmin(&["create", "queue", "invoices", "--server", "B"])
        .succeeds();
    site.jmadmin(&["create", "topic", "prices", "--server", "B"])
        .succeeds();
    let test = std::env::current_exe().unwrap();
    let examples = test.ancestors().nth(2).unwrap().join("examples");

    for (name, output) in [
        ("federated_topic", "at A: lemons 1.20\nat B: lemons 1.20\n"),
        ("request_reply", "lemons cost 1.20\n"),
        ("durable_subscriber", "missed: limes 0.80\n"),
        ("transaction", "invoice for order 7\n"),
        ("outbox", "lemons\nlimes\n"),
        ("queue", "two crates of lemons\n"),
    ] {
        assert!(
            examples.join(name).exists(),
            "run `cargo build --examples` first"
        );
        assert_eq!(
            Process::run(&mut site.command(examples.join(name))).succeeds(),
            output,
            "{name}"
        );
    }
    waypost_integration_tests::wait_until("the first program's acknowledgement", || {
        site.jmadmin(&["--json", "list", "orders"]).json()[0]["depth"] == 0
    });
}
