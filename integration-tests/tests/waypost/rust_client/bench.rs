use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_workload_counts_what_it_moves() {
    let stage = Stage::new().await;
    let bench = |arguments: &str| {
        let arguments: Vec<&str> = ["--json", "bench"]
            .into_iter()
            .chain(arguments.split(' '))
            .collect();
        let report = stage.site.jmadmin(&arguments).json();
        ["accepted", "received", "connections"].map(|field| report[field].as_u64().unwrap())
    };

    assert_eq!(bench("--messages 3000"), [3000, 3000, 2]);
    assert_eq!(
        bench("--messages 50 --senders 7 --unsettled 1"),
        [50, 50, 8]
    );
    assert_eq!(
        bench("--messages 20 --rate 1000 --non-persistent"),
        [20, 20, 2]
    );
    assert_eq!(bench("--messages 4 --size 1MiB"), [4, 4, 2]);
    assert_eq!(
        bench("prices --messages 100 --subscribers 3"),
        [100, 300, 4]
    );
    assert_eq!(bench("--messages 100 --send-only"), [100, 0, 1]);
    assert_eq!(bench("--messages 100 --receive-only"), [0, 100, 1]);
    assert_eq!(bench("--idle-consumers 20 --duration 0"), [0, 0, 20]);
    assert_eq!(bench("q{n} --messages 6 --queues 3 --send-only"), [6, 0, 1]);
    assert_eq!(stage.figure("q2", "depth"), 2);
    assert_eq!(
        stage.site.jmadmin(&["--json", "subscriptions"]).json(),
        serde_json::json!([])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn someone_elses_message_stops_the_run_and_stays() {
    let stage = Stage::new().await;
    fill(&stage.connection, "orders", ["real"]).await;

    stage
        .site
        .jmadmin(&["bench", "orders", "--messages", "1"])
        .fails_with(1, &["not the benchmark's"]);

    let first = done(done(stage.connection.consumer("orders")).await.receive()).await;
    assert_eq!((text(&first), first.delivery_count()), ("real".into(), 1));
}
