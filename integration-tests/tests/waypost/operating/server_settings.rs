//! Each server setting has its effect.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;
use waypost_client::{Connection, ConnectionFactory, ErrorKind};
use waypost_integration_tests::{PATIENCE, Process, Site, program, wait_until};
use waypost_program::properties;

use super::{Domain, assert_mentions, column};

#[test]
fn a_visimessage_file_starts_a_broker() {
    let site = Site::start();
    let mut a = site.unstarted_broker("A", &["-config", "old.properties"]);
    let settings = "FactoryName=Factory MQueuesContext=Places ClientsContext=Guests Topics=t1,t2 Queues=q1 traceOn=0 \
                    ThreadPool.Size=5 Dispatch.Interval=0 backingStoreType=JDBC poolSize=5 jdsSvrPort=2508 \
                    url=jdbc:borland:dslocal:H:/jms/rootDB.jds loginName=VisiMessage loginPwd=VisiMessage memoryLimt=1";
    let file: String = settings
        .split_whitespace()
        .map(|setting| format!("visimessage.{setting} \r\n"))
        .collect();
    std::fs::write(a.folder().join("old.properties"), format!("\u{feff}{file}")).unwrap();
    a.start();
    for (name, kind) in [
        ("Factory", "factory"),
        ("Places/t2", "topic"),
        ("Places/q1", "queue"),
        ("Guests", "context"),
    ] {
        assert_eq!(site.lookup(&format!("sales/{name}")).unwrap()["kind"], kind);
    }
    site.jmadmin(&["send", "q1", "x"]).succeeds();
    assert_eq!(
        column(&site.jmadmin(&["--json", "list"]).json(), "depth"),
        [1, 0, 0]
    );
    assert_mentions(
        &a.log(),
        &["old.properties:12", "old.properties:15", "`memoryLimit`"],
    );
}

#[test]
fn check_config_shows_what_is_in_force_and_starts_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let check = |arguments: &[&str]| {
        let mut jmserv = Command::new(program("jmserv"));
        Process::run(
            jmserv
                .current_dir(&folder)
                .env("WAYPOST_SEND_TIMEOUT", "5")
                .arg("--check-config")
                .args(arguments),
        )
    };
    let shown = check(&[
        "-DloginPwd=hunter2",
        "-Ddomain=weak",
        "--domain",
        "strong",
        "-DjdbcDriver=x",
    ])
    .succeeds();
    assert_mentions(
        &shown,
        &[
            "domain=strong",
            "sendTimeout=5",
            "WAYPOST_SEND_TIMEOUT",
            "loginPwd=(hidden)",
            "not needed",
        ],
    );
    check(&["-DmemoryLimit=lots"]).fails_with(1, &["memoryLimit", "`lots`"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn values_agree_with_java_util_properties() {
    const JAVA: &str = r#"class Read { public static void main(String[] arguments) throws Exception {
        var read = new java.util.Properties();
        read.load(new java.io.InputStreamReader(System.in, "UTF-8"));
        var out = new java.io.PrintStream(System.out, true, "UTF-8");
        new java.util.TreeMap<>(read).forEach((key, value) -> out.print(key + "\1" + value + "\2"));
    } }"#;
    let pieces = [
        "#",
        "!",
        "=",
        ":",
        " x",
        "\tx",
        "é",
        "\\\\",
        "\\n",
        "\\=",
        "\\ x",
        "\\u00e9",
        "\\q",
        "\\\n",
        "\\\r\n  x",
        "x",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = |number| {
        format!(
            "k{number}{}\n",
            (0..6)
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect::<String>()
        )
    };
    let text: String = (0..2000).map(&mut line).collect();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Read.java"), JAVA).unwrap();
    let java = Process::spawn_with_input(
        Command::new("java").arg(folder.path().join("Read.java")),
        text.as_bytes(),
    )
    .finish()
    .succeeds();
    let mut ours = properties::parse(&text, |_| false).unwrap();
    ours.sort_by(|one, other| one.key.cmp(&other.key));
    assert_eq!(ours.len(), 2000);
    for (ours, javas) in ours.iter().zip(java.split('\u{2}')) {
        assert_eq!(
            format!("{}\u{1}{}", ours.key, ours.value),
            javas,
            "line {}",
            ours.line
        );
    }
}

#[test]
fn the_store_addresses_threads_and_trace_are_as_set() {
    let domain = Domain::start(
        "url=jdbc:sqlite:own.db advertise=localhost:1 http.advertise=localhost:2 ThreadPool.Size=23 traceOn=1 Cleanup.Interval=50ms",
    );
    let broker = &domain.site.lookup("sales/Servers/A").unwrap()["brokers"][0];
    assert_eq!(
        (&broker["amqp"], &broker["http"]),
        (&json!("amqp://localhost:1"), &json!("http://localhost:2"))
    );
    assert!(domain.a.folder().join("own.db").exists() && !domain.a.data().exists());
    let Domain { mut a, .. } = domain;
    assert!(
        std::fs::read_dir(format!("/proc/{}/task", a.process().id()))
            .unwrap()
            .count()
            > 23
    );
    a.process().wait_for_output("tidied up");
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_refuse_and_name_their_setting() {
    let domain = Domain::start("maxMessageSize=1KiB maxDestinations=1 maxConnections=2");
    let connection = domain.connect().await;
    connection.send("q", "x".repeat(500)).await.unwrap();
    assert_mentions(
        &connection.send("other", "x").await.unwrap_err().to_string(),
        &["maxDestinations"],
    );
    let too_large = connection.send("q", "x".repeat(1024)).await.unwrap_err();
    assert_eq!(too_large.kind(), ErrorKind::LimitExceeded, "{too_large}");
    let _second = domain.connect().await;
    assert_mentions(
        &Connection::open(&domain.a.amqp())
            .await
            .unwrap_err()
            .to_string(),
        &["maxConnections"],
    );
}

#[test]
fn without_implicit_creation_a_name_must_exist() {
    let domain = Domain::start("implicitCreation=false Queues=q");
    domain.send("q", "one");
    domain
        .jmadmin("send other x")
        .fails_with(1, &["does not exist"]);
}

#[test]
fn a_send_waits_only_so_long() {
    let domain = Domain::start("Queues=q destination.q.maxMessages=1 sendTimeout=1s");
    domain.send("q", "one");
    domain.jmadmin("send q two").fails_with(1, &["maxMessages"]);
    // At the default of 30 s each, these would outlast the harness's patience.
    wait_until("five refusals", {
        let mut refusals = 0;
        move || {
            refusals += u32::from(domain.call("POST /v1/destinations/q/messages").status == 429);
            refusals == 5
        }
    });
}

#[test]
fn an_idle_destination_leaves_memory_and_returns() {
    let domain = Domain::start("timeout=100ms destination.kept.timeout=never");
    domain.send("kept", "one");
    domain.send("q --non-persistent", "one");
    assert_eq!(domain.wait_for("q", "active", false)["depth"], 1);
    assert_eq!(domain.detail("kept")["active"], true);
    assert_eq!(domain.take_all("q"), "one");
}

#[test]
fn caches_and_memory_stay_within_their_caps() {
    let domain = Domain::start("queueCacheSize=0 noOfTopicBlocks=2 topicBlockSize=3 Topics=t");
    let bodies = vec!["x".repeat(1000); 12_000].join(" ");
    domain.take_all("t --subscription s");
    for (name, cap) in [("q", 0), ("t", 6)] {
        domain.send(name, &bodies[..100 * 1001 - 1]);
        wait_until("the cache to shrink", || {
            domain.detail(name)["cachedMessages"].as_u64() <= Some(cap)
        });
    }
    assert_eq!(domain.take_all("q").len(), 100 * 1001 - 1);

    let domain = Domain::start("memoryLimit=8MiB");
    domain.send("q", &bodies);
    wait_until("memory to shrink", || {
        domain.call("GET /v1/status").json()["brokers"][0]["memoryBytes"].as_u64() <= Some(8 << 20)
    });
    assert!(domain.take_all("q") == bodies);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_connection_is_closed_and_one_with_heartbeats_is_not() {
    use std::io::Write;
    let domain = Domain::start("idleTimeout=2s");
    let beating = ConnectionFactory::new(domain.a.amqp())
        .configure(|options| options.failover = false)
        .connect()
        .await
        .unwrap();
    let mut silent = TcpStream::connect(domain.a.amqp_port().to_string()).unwrap();
    // The AMQP header, and an `open` whose container is "x".
    silent
        .write_all(b"AMQP\0\x01\0\0\0\0\0\x11\x02\0\0\0\0\x53\x10\xc0\x04\x01\xa1\x01x")
        .unwrap();
    // Shorter than the default of 60 s.
    silent.set_read_timeout(Some(PATIENCE / 2)).unwrap();
    let mut answer = Vec::new();
    silent.read_to_end(&mut answer).unwrap();
    assert_mentions(
        &String::from_utf8_lossy(&answer),
        &["amqp:resource-limit-exceeded"],
    );
    beating.send("q", "x").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_messages_are_purged_at_the_start_only_if_asked() {
    let mut domain = Domain::start("");
    domain.send("q", "one");
    domain.reject("q", 1).await;
    for (setting, depth) in [
        ("-DpurgeDeadAtStartup=false", 1),
        ("-DpurgeDeadAtStartup=true", 0),
    ] {
        domain.a.stop();
        domain.a.command().arg(setting);
        domain.a.start();
        assert_eq!(domain.detail("SYSTEM_DEADMESSAGES_QUEUE")["depth"], depth);
    }
}

#[test]
fn a_cluster_logs_in_as_told_keeps_to_its_pool_and_is_administered_as_one() {
    use waypost_test_postgres::{PASSWORD, Postgres, USER};
    let postgres = Postgres::start();
    let settings = format!(
        "url={} loginName={USER} loginPwd={PASSWORD} poolSize=1 Queues=a,b,c,d",
        postgres.jdbc_url()
    );
    let mut domain = Domain::start(&settings);
    let url = format!("{}/v1/destinations/a", domain.a.http());
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| waypost_integration_tests::get(&url));
        }
    });
    // Besides the pool: two for writing, one for the lease and one for upkeep.
    let connections = postgres
        .sql("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'waypost%'");
    assert!(
        (2..=5).contains(&connections.parse::<u32>().unwrap()),
        "{connections}"
    );

    let defines: Vec<_> = settings
        .split(' ')
        .map(|setting| format!("-D{setting}"))
        .collect();
    let mut second = domain
        .site
        .broker_with("A", &defines.iter().map(String::as_str).collect::<Vec<_>>());
    wait_until("a share for each", || {
        let shares = column(
            &domain.call("GET /v1/status").json()["brokers"],
            "destinations",
        );
        shares.len() == 2
            && !shares.contains(&json!(0))
            && column(&domain.json("list"), "name") == ["a", "b", "c", "d"]
    });
    domain.run("shutdown A");
    domain.a.process().finish().succeeds();
    second.process().finish().succeeds();
}
