//! What the other tests take on trust.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use waypost_integration_tests::{Forwarder, Port, Process, wait_until};

#[test]
fn a_process_takes_its_children_with_it() {
    let mut parent =
        Process::spawn(Command::new("sh").args(["-c", "sleep 600 & echo $! up; wait"]));
    parent.wait_for_output("up");
    let stat = format!("/proc/{}/stat", parent.stdout().replace("up", "").trim());
    let lives = || std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "));
    assert!(lives());

    drop(parent);

    wait_until("the child's end", || !lives());
}

#[test]
fn a_forwarder_counts_swallows_and_cuts() {
    let port = Port::tcp();
    let listener = TcpListener::bind(port.address()).unwrap();
    let forwarder = Forwarder::to(port.address());
    let mut caller = TcpStream::connect(forwarder.address()).unwrap();
    let (mut target, _) = listener.accept().unwrap();

    forwarder.swallow_replies_from(b"no");
    caller.write_all(b"ask").unwrap();
    target.read_exact(&mut [0; 3]).unwrap();
    target.write_all(b"oh no").unwrap();
    wait_until("the reply", || forwarder.swallowed_bytes() == 5);
    forwarder.cut();

    assert_eq!(caller.read(&mut [0; 8]).unwrap(), 0);
    assert_eq!(forwarder.bytes(), 3);
}
