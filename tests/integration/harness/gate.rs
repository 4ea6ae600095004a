//! The binary under test.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::{Client, eventually, send_signal};

pub const TOKEN: &str = "a-token-for-the-tests";

pub fn bloomgate() -> Command {
    Command::new(program())
}

fn program() -> String {
    std::env::var("BLOOMGATE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_bloomgate").into())
}

pub struct Gate {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub process: Child,
    folder: Arc<TempDir>,
    wrapper: &'static str,
    log: Arc<Mutex<String>>,
}

impl Gate {
    #[track_caller]
    pub fn start(yaml: &str) -> Self {
        Self::try_start(yaml).unwrap_or_else(|log| panic!("the gate did not start: {log}"))
    }

    /// The error is what the gate said before it failed.
    pub fn try_start(yaml: &str) -> Result<Self, String> {
        Self::try_start_under("", yaml)
    }

    /// `wrapper` is a command that changes the process's limits, and then becomes the gate.
    pub fn try_start_under(wrapper: &'static str, yaml: &str) -> Result<Self, String> {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        Self::write_config(folder.path(), yaml);
        Self::launch(wrapper, folder)
    }

    /// Adds listeners on free ports, unless the YAML has its own.
    pub fn write_config(folder: &Path, yaml: &str) -> PathBuf {
        let unset = ["listen:", "admin:"]
            .into_iter()
            .filter(|name| !yaml.lines().any(|line| line.starts_with(name)));
        let listeners: String = unset.map(|name| format!("{name} 127.0.0.1:0\n")).collect();
        let path = folder.join("bloomgate.yaml");
        std::fs::write(&path, format!("{listeners}admin_token: {TOKEN}\n{yaml}")).unwrap();
        path
    }

    fn launch(wrapper: &'static str, folder: Arc<TempDir>) -> Result<Self, String> {
        let mut process = Command::new("env")
            .args(wrapper.split_whitespace())
            .arg(program())
            .arg("serve")
            .current_dir(folder.path())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let log = Arc::new(Mutex::new(String::new()));
        let record = |log: &Mutex<String>, line: &str| *log.lock() += &format!("{line}\n");
        let Some(line) = lines
            .by_ref()
            .inspect(|line| record(&log, line))
            .find(|line| line.contains("listening"))
        else {
            assert!(!process.wait().unwrap().success());
            return Err(log.lock().clone());
        };
        let field = |name: &str| {
            line.split(name).nth(1).unwrap().split([' ', ',']).next().unwrap().parse().unwrap()
        };
        let gate = Self {
            address: field("listen="),
            admin: field("admin="),
            process,
            folder,
            wrapper,
            log: log.clone(),
        };
        std::thread::spawn(move || lines.for_each(|line| record(&log, &line)));
        Ok(gate)
    }

    pub fn restart(&mut self, signal: &str, meanwhile: impl FnOnce()) {
        self.signal(signal);
        self.process.wait().unwrap();
        meanwhile();
        *self = Self::launch(self.wrapper, self.folder.clone()).unwrap();
    }

    /// Returns once the gate has taken or refused the new configuration.
    pub fn reload(&self, yaml: &str) {
        let before = self.metric("config_reloads_total", "");
        Self::write_config(self.folder(), yaml);
        self.signal("HUP");
        eventually("the reload", || self.metric("config_reloads_total", "") > before);
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.memory("VmHWM:")
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kibibytes = status.split(field).nth(1).unwrap().split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() * 1024
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }

    /// On one thread, returns once the gate has read every request that was sent before.
    pub fn await_reading(&self) {
        (0..2).for_each(|_| {
            assert_eq!(self.client().send("CONNECT a:1", &["Host: a:1"], "").status(), 405)
        });
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn signal(&self, name: &str) {
        send_signal(self.process.id(), name);
    }

    pub fn admin_get(&self, target: &str) -> super::Message {
        Client::new(self.admin).send(&format!("GET {target}"), &["Host: localhost"], "")
    }

    #[track_caller]
    pub fn act(&self, target: &str) {
        let headers = ["Host: localhost", &format!("Authorization: Bearer {TOKEN}")];
        assert_eq!(
            Client::new(self.admin).send(&format!("POST {target}"), &headers, "").status(),
            200
        );
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.admin_get("/status").body).unwrap()
    }

    pub fn set_status(&self) -> Value {
        self.status()["sets"][0].take()
    }

    pub fn await_set(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, || holds(&self.set_status()));
    }

    /// The sum of the series with this name whose labels contain `label`.
    #[track_caller]
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        let page = self.admin_get("/metrics");
        let series = page
            .text()
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(&format!("bloomgate_{name}")));
        let values = series
            .filter(|line| line.contains(label))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values
            .reduce(|sum, value| sum + value)
            .unwrap_or_else(|| panic!("no series {name} with {label}"))
    }

    pub fn forwards(&self, reason: &str) -> f64 {
        self.metric("requests_total", &format!("reason=\"{reason}\""))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // Those that an upgrade started.
        for successor in self.log().split(" pid=").skip(2) {
            send_signal(successor.lines().next().unwrap().parse().unwrap(), "KILL");
        }
        self.process.kill().ok();
        self.process.wait().ok();
        if std::thread::panicking() {
            eprintln!("the gate's log:\n{}", self.log());
        }
    }
}
