//! Real servers on loopback, each in a folder of its own, stopped when the test ends.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::eventually;

const NOBODY: u32 = 65534;

/// Below the range from which the system picks ports, and not handed out twice.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let ports = std::iter::repeat_with(|| {
        22_000 + (std::process::id() * 97 + NEXT.fetch_add(1, Ordering::Relaxed)) as u16 % 10_000
    });
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn send_signal(process: u32, name: &str) {
    run(Command::new("kill").args(["-s", name, &process.to_string()]));
}

pub struct Daemon {
    pub port: u16,
    pub folder: TempDir,
    process: Option<Child>,
    stop_signal: &'static str,
}

impl Daemon {
    pub fn new(stop_signal: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        Self { port: free_port(), folder, process: None, stop_signal }
    }

    fn own_command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = "PATH=$PATH:/usr/sbin:$(ls -d /usr/lib/postgresql/*/bin 2>/dev/null | tail -1)";
        command
            .args(["-ec", &format!("{path}; {script}")])
            .current_dir(&self.folder)
            .env("PORT", self.port.to_string());
        command
    }

    /// A shell command in the daemon's folder. Database servers refuse to run as root.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.own_command(script);
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&mut self, script: &str) {
        self.launch(script, Self::command);
    }

    /// For a program in the project's folder, which other users may be unable to read.
    pub fn start_as_ourselves(&mut self, script: &str) {
        self.launch(script, Self::own_command);
    }

    fn launch(&mut self, script: &str, command: fn(&Self, &str) -> Command) {
        let mut command = command(self, &format!("exec {script} >>log 2>&1"));
        self.process = Some(command.stdin(Stdio::null()).spawn().unwrap());
        eventually(script, || {
            self.assert_is_running();
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    pub(super) fn assert_is_running(&mut self) {
        let has_ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
        assert!(!has_ended, "{}", std::fs::read_to_string(self.path("log")).unwrap());
    }

    pub fn stop(&mut self) {
        if let Some(mut process) =
            self.process.take_if(|process| process.try_wait().unwrap().is_none())
        {
            send_signal(process.id(), self.stop_signal);
            process.wait().unwrap();
        }
    }

    pub fn signal(&self, name: &str) {
        send_signal(self.process.as_ref().unwrap().id(), name);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for localhost.
pub const MAKE_CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $new -subj /CN=authority -keyout ca.key -out ca.pem
    $new -subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false";

pub fn make_certificates(folder: &Path) {
    run(Command::new("sh").args(["-ec", MAKE_CERTIFICATES]).current_dir(folder));
}

pub(super) fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub struct Redis(pub Daemon);

impl Redis {
    pub const SERVE: &str =
        "redis-server --port $PORT --bind 127.0.0.1 --save '' --repl-diskless-sync-delay 0";

    pub fn start() -> Self {
        let mut daemon = Daemon::new("KILL");
        daemon.start(Self::SERVE);
        Self(daemon)
    }

    pub fn run(&self, command: &str) {
        run(&mut self.0.command(&format!("redis-cli -p $PORT {command}")));
    }

    /// Starts a server that follows this one, and returns once it does.
    pub fn follower(&self) -> Self {
        let follower = Self::start();
        follower.run(&format!("REPLICAOF 127.0.0.1 {}", self.0.port));
        let script = "redis-cli -p $PORT HGET 'bloomgate:1:{users}:state' followers | grep -q 1 \
            || redis-cli -p $PORT HGET 'bloomgate:1:{export}:state' followers | grep -q 1";
        eventually("the gates see the follower", || {
            self.0.command(script).status().unwrap().success()
        });
        follower
    }

    pub fn setting(&self) -> String {
        format!("redis: redis://127.0.0.1:{}", self.0.port)
    }
}
