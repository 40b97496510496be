//! One of the three servers, which a test may kill and start again on the same ports and store.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, wait_until};

pub struct Server {
    /// Every run so far, kept for its output. The last is the current one.
    runs: Vec<Process>,
    command: Command,
    amqp: Option<Port>,
    http: Option<Port>,
    folder: TempDir,
}

impl Server {
    /// A server that is not started yet. It will work in a folder of its own.
    pub(crate) fn new(mut command: Command, amqp: Option<Port>, http: Option<Port>) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        command.current_dir(folder.path());
        command.args(["--ready-file", "ready.json"]);
        Self {
            runs: Vec::new(),
            command,
            amqp,
            http,
            folder,
        }
    }

    /// Where to add arguments and variables for the following runs.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Starts it without waiting.
    pub fn spawn(&mut self) {
        let running = self.runs.last_mut().is_some_and(Process::is_running);
        assert!(!running, "the server is running already");
        let _ = std::fs::remove_file(self.folder().join("ready.json"));
        self.runs.push(Process::spawn(&mut self.command));
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let file = self.folder().join("ready.json");
        wait_until("the server's ready file", || {
            assert!(self.process().is_running(), "the server has ended");
            file.exists()
        });
    }

    /// Starts it, for the first time or again, and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process().kill();
    }

    /// SIGTERM; checks that it ends with status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().terminate();
        self.process().finish().succeeds();
    }

    pub fn pause(&mut self) {
        self.process().pause();
    }

    pub fn resume(&mut self) {
        self.process().resume();
    }

    /// The current run.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("a server that was started")
    }

    /// The stderr of all its runs.
    pub fn log(&self) -> String {
        self.runs.iter().map(Process::stderr).collect()
    }

    /// The contents of its ready file.
    pub fn ready(&self) -> serde_json::Value {
        let bytes = std::fs::read(self.folder().join("ready.json")).expect("a ready server");
        serde_json::from_slice(&bytes).expect("JSON in the ready file")
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The default `--data` folder.
    pub fn data(&self) -> PathBuf {
        self.folder().join("waypost-data")
    }

    /// Deletes its stores, as a lost disk would.
    pub fn lose_data(&mut self) {
        assert!(!self.process().is_running(), "the server is still running");
        std::fs::remove_dir_all(self.data()).expect("a data folder");
    }

    pub fn amqp_port(&self) -> &Port {
        self.amqp.as_ref().expect("a broker")
    }

    pub fn http_port(&self) -> &Port {
        self.http.as_ref().expect("a broker or naming service")
    }

    /// `amqp://127.0.0.1:PORT`, whatever it advertises.
    pub fn amqp(&self) -> String {
        format!("amqp://{}", self.amqp_port())
    }

    /// `http://127.0.0.1:PORT`, whatever it advertises.
    pub fn http(&self) -> String {
        format!("http://{}", self.http_port())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(!self.log().contains("panicked at"), "the server panicked");
        }
    }
}
