//! `osagent`, `osfind` and `nameserv` as processes.

use std::process::Command;

use serde_json::{Value, json};
use waypost_integration_tests::{Port, Process, Site, program, request, wait_until};
use waypost_locator_agent::{Locator, Service};

fn of_kind(kind: &str, osfind: &mut Command) -> Vec<Value> {
    let listed = Process::run(osfind.arg("--json")).stdout;
    let all: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
    all.into_iter()
        .filter(|service| service["kind"] == kind)
        .collect()
}

#[test]
fn services_come_and_go_in_any_order() {
    let mut site = Site::unstarted();
    let naming = |site: &Site| of_kind("naming", &mut site.program("osfind"));
    let address = site.locator_port().to_string();
    Process::run(&mut site.program("osfind")).fails_with(1, &[&address, "osagent"]);
    site.naming.start();
    assert!(site.naming.log().contains(&address));
    assert!(
        site.naming
            .process()
            .stdout()
            .starts_with("NameService is ready\n")
    );

    site.locator.start();
    assert_eq!(site.locator.ready(), json!({ "locator": address }));
    let expected = [
        json!({"kind": "naming", "domain": null, "name": "NameService", "addresses": [site.naming.http()]}),
    ];
    wait_until("the registration", || naming(&site) == expected);
    site.locator.kill();
    site.locator.start();
    wait_until("the restarted agent to fill", || naming(&site) == expected);

    let queue = json!({"kind": "queue", "server": "A"});
    let url = format!("{}/v1/names/d/q?parents=true", site.naming.http());
    assert_eq!(request("POST", &url, Some(&queue)).status, 201);
    site.naming.kill();
    wait_until("the killed service to go", || {
        of_kind("agent", &mut site.program("osfind")).len() == 1 && naming(&site).is_empty()
    });
    site.naming.start();
    assert_eq!(site.lookup("d/q").expect("the stored name")["server"], "A");
    wait_until("the registration", || naming(&site) == expected);
    site.naming.stop();
    assert_eq!(naming(&site), [] as [Value; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn osfind_lists_more_than_fits_a_datagram_and_keeps_names_inert() {
    let mut site = Site::unstarted();
    site.locator.start();
    let locator = Locator::at([site.locator_port().to_string()]).unwrap();
    let register = |number| {
        locator.register(Service::broker(
            "d",
            &format!("\x1b[2J{number}"),
            vec!["amqp://127.0.0.1:1".into()],
        ))
    };
    let _registrations: Vec<_> = (0..80).map(|number| register(number).unwrap()).collect();
    wait_until("all 80", || {
        of_kind("broker", &mut site.program("osfind")).len() == 80
    });
    assert!(
        !Process::run(&mut site.program("osfind"))
            .succeeds()
            .contains('\x1b')
    );
}

#[test]
fn the_programs_share_their_manners() {
    let site = Site::start();
    let run = |name, arguments: &[&str]| {
        Process::run(
            site.program(name)
                .args(arguments)
                .current_dir(site.locator.folder()),
        )
    };
    for name in ["osagent", "osfind", "nameserv"] {
        assert!(run(name, &["-help"]).succeeds().contains("Examples:"));
        assert!(run(name, &["-version"]).succeeds().starts_with(name));
        assert!(
            run(name, &["--completions", "bash"])
                .succeeds()
                .contains(name)
        );
        run(name, &["--nonsense"]).fails_with(2, &["--nonsense"]);
    }
    run("osagent", &[]).fails_with(1, &["is taken"]);
    run("osagent", &["-a", "0.0.0.0"]).fails_with(1, &["--insecure"]);
    run(
        "nameserv",
        &["-listen", &site.naming.http_port().to_string()],
    )
    .fails_with(1, &["is taken"]);
    run("nameserv", &["--listen", "0.0.0.0:0"]).fails_with(1, &["--insecure"]);
    let refusal = run(
        "nameserv",
        &[
            "--listen",
            "127.0.0.1:0",
            "--log-format",
            "json",
            "--store",
            "jdbc:oracle:thin:scott/tiger@db",
        ],
    );
    let line: Value = serde_json::from_str(&refusal.fails_with(1, &["postgres://"])).unwrap();
    assert!(!line.to_string().contains("tiger"));
}

#[test]
fn agents_in_each_others_address_file_share() {
    let (mut one, mut two, dead) = (Site::unstarted(), Site::unstarted(), Port::udp());
    let file = one.locator.folder().join("agents");
    std::fs::write(
        &file,
        format!("{dead}\n{}\n{}\n", one.locator_port(), two.locator_port()),
    )
    .unwrap();
    for site in [&mut one, &mut two] {
        site.locator.command().env("OSAGENT_ADDR_FILE", &file);
        site.locator.start();
    }
    one.naming.start();
    wait_until("the other agent to know", || {
        of_kind("naming", &mut two.program("osfind")).len() == 1
    });
    wait_until("both agents to be listed", || {
        of_kind("agent", &mut one.program("osfind")).len() == 2
    });
    one.naming.stop();
    wait_until("the other agent to forget", || {
        of_kind("naming", &mut two.program("osfind")).is_empty()
    });
}

/// Two machines on a private wire: network namespaces that nothing else can reach.
pub struct Wire {
    machines: [Process; 2],
    folder: tempfile::TempDir,
}

impl Wire {
    /// The machines are 10.9.0.1 and 10.9.0.2.
    pub fn new() -> Self {
        let hold = ["sh", "-c", "echo held; exec sleep 600"];
        let mut first = Process::spawn(
            Command::new("unshare")
                .args(["--map-root-user", "--net"])
                .args(hold),
        );
        first.wait_for_output("held");
        let mut second = Process::spawn(enter(&first).args(["unshare", "--net"]).args(hold));
        second.wait_for_output("held");
        let pair = format!(
            "ip link add wire type veth peer name wire netns {}",
            second.id()
        );
        Process::run(enter(&first).args(pair.split(' '))).succeeds();
        for (machine, host) in [(&first, 1), (&second, 2)] {
            let up = format!(
                "ip addr add 10.9.0.{host}/24 dev wire && ip link set wire up && ip link set lo up"
            );
            Process::run(enter(machine).args(["sh", "-c", &up])).succeeds();
        }
        Self {
            machines: [first, second],
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// One of the five programs on machine 1 or 2; `line` is split at spaces.
    pub fn on(&self, host: usize, line: &str) -> Command {
        let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let mut command = self.command(host, program(name));
        command.args(arguments.split_whitespace());
        command
    }

    pub fn command(&self, host: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = enter(&self.machines[host - 1]);
        command.arg(program).current_dir(self.folder.path());
        command
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }
}

fn enter(machine: &Process) -> Command {
    let mut command = Command::new("nsenter");
    command
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.args([
        "--user",
        "--net",
        "--preserve-credentials",
        "--target",
        &machine.id().to_string(),
    ]);
    command
}

pub fn ready(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    process.wait_for_output("is ready");
    process
}

#[test]
fn another_machines_agent_is_found_by_broadcast_or_past_a_dead_entry() {
    let wire = Wire::new();
    std::fs::write(wire.folder().join("agents"), "10.9.0.77 # gone\n10.9.0.1\n").unwrap();
    for (bind, variable, value) in [
        ("0.0.0.0", "OSAGENT_ADDR_FILE", "agents"),
        ("10.9.0.1", "OSAGENT_BROADCAST", "1"),
    ] {
        let agent = ready(&mut wire.on(1, &format!("osagent --insecure -a {bind}")));
        assert!(agent.stdout().contains("10.9.0.1:14000"));
        let _naming = ready(
            wire.on(2, "nameserv --insecure --listen 0.0.0.0")
                .env(variable, value),
        );
        wait_until("the other machine's naming service", || {
            let found = of_kind("naming", wire.on(2, "osfind").env(variable, value));
            found.len() == 1 && found[0]["addresses"] == json!(["http://10.9.0.2:14080"])
        });
        let broker = format!("jmserv --insecure --listen 0.0.0.0:0 --http 0.0.0.0:0 {variable}");
        let _broker = ready(wire.on(2, &broker).env(variable, value));
        let status =
            Process::run(wire.on(1, "jmadmin status").env("OSAGENT_ADDR", "10.9.0.1")).succeeds();
        assert!(
            status.contains("amqp://10.9.0.2:") && !status.contains("0.0.0.0"),
            "{status}"
        );
    }
    let _agent = ready(&mut wire.on(1, "osagent --insecure -a 0.0.0.0"));
    Process::run(&mut wire.on(2, "osfind")).fails_with(1, &["127.0.0.1:14000"]);
}
