//! Real servers on loopback, each in a folder of its own, stopped when the test ends.

use std::cell::RefCell;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use mysql_async::prelude::Queryable;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{Database, eventually};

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

    /// A shell command in the daemon's folder. Database servers refuse to run as root.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = "PATH=$PATH:/usr/sbin:$(ls -d /usr/lib/postgresql/*/bin 2>/dev/null | tail -1)";
        command
            .args(["-ec", &format!("{path}; {script}")])
            .current_dir(&self.folder)
            .env("PORT", self.port.to_string());
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&mut self, script: &str) {
        let mut command = self.command(&format!("exec {script} >>log 2>&1"));
        self.process = Some(command.stdin(Stdio::null()).spawn().unwrap());
        eventually(script, || {
            self.assert_is_running();
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    fn assert_is_running(&mut self) {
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

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub struct Postgres {
    pub daemon: Daemon,
    pub session: PostgresSession,
}

pub struct PostgresSession {
    client: tokio_postgres::Client,
    runtime: Runtime,
}

impl PostgresSession {
    fn open(port: u16, database: &str) -> Self {
        let (runtime, url) = (
            runtime(),
            format!("host=127.0.0.1 port={port} user=admin password=s3cret dbname={database}"),
        );
        let mut connected = None;
        eventually("PostgreSQL is ready", || {
            connected = runtime.block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls)).ok();
            connected.is_some()
        });
        let (client, driver) = connected.unwrap();
        runtime.spawn(driver);
        Self { client, runtime }
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.runtime.block_on(self.client.batch_execute(sql)).unwrap();
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.runtime
            .block_on(self.client.query_one(&format!("SELECT ({sql})::bigint"), &[]))
            .unwrap()
            .get(0)
    }
}

impl Postgres {
    const SERVE: &str = "postgres -D data -p $PORT -h 127.0.0.1 -k '' -c fsync=off -c shared_buffers=32MB -c ssl=on \
        -c ssl_cert_file=../cert.pem -c ssl_key_file=../key.pem -c shared_preload_libraries=pg_stat_statements -c max_prepared_transactions=2";

    pub fn new(keys: usize) -> Self {
        let mut daemon = Daemon::new("QUIT");
        let create = "echo s3cret >password; initdb -D data -U admin --pwfile password -A md5 -E UTF8 --no-locale --no-sync";
        run(&mut daemon.command(&format!("{MAKE_CERTIFICATES}; {create}")));
        daemon.start(Self::SERVE);
        let database = Self { session: PostgresSession::open(daemon.port, "postgres"), daemon };
        database.execute(&format!(
            "CREATE TABLE users (id serial PRIMARY KEY, name text UNIQUE); CREATE TABLE visits (page int);
             INSERT INTO users (name) SELECT 'yes' || lpad(n::text, 8, '0') FROM generate_series(0, {keys} - 1) n"
        ));
        database
    }

    pub fn another_session(&self) -> PostgresSession {
        self.session_in("postgres")
    }

    pub fn session_in(&self, database: &str) -> PostgresSession {
        PostgresSession::open(self.daemon.port, database)
    }

    /// Without a checkpoint, as after a crash.
    pub fn restart(&mut self, meanwhile: &str) {
        self.daemon.stop();
        run(&mut self.daemon.command(meanwhile));
        self.daemon.start(Self::SERVE);
        self.session = self.another_session();
    }
}

impl Database for Postgres {
    fn location(&self) -> String {
        format!("postgres: 'postgres://admin:s3cret@localhost:{}/postgres'", self.daemon.port)
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.session.execute(sql);
    }
}

pub struct Mariadb {
    pub daemon: Daemon,
    connection: RefCell<mysql_async::Conn>,
    runtime: Runtime,
}

impl Mariadb {
    const SERVE: &str = "mariadbd --no-defaults --datadir=$PWD/data --socket=$PWD/socket --port=$PORT --bind-address=127.0.0.1 \
        --skip-grant-tables --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=2 --ssl-cert=$PWD/cert.pem --ssl-key=$PWD/key.pem";

    pub fn new(keys: usize) -> Self {
        let (mut daemon, runtime) = (Daemon::new("TERM"), runtime());
        run(&mut daemon.command(&format!("{MAKE_CERTIFICATES}; mkdir -p data/app")));
        let connection = Self::start(&mut daemon, &runtime, "");
        let database = Self { daemon, connection, runtime };
        database.execute(&format!(
            "CREATE TABLE users (id serial, name varchar(99) COLLATE utf8mb4_general_ci UNIQUE); CREATE TABLE visits (page int);
             INSERT INTO users (name) SELECT concat('yes', lpad(seq - 1, 8, '0')) FROM seq_0_to_{keys} WHERE seq > 0"
        ));
        database
    }

    fn start(daemon: &mut Daemon, runtime: &Runtime, options: &str) -> RefCell<mysql_async::Conn> {
        daemon.start(&format!("{} {options}", Self::SERVE));
        let url = format!("mysql://admin@127.0.0.1:{}/app?prefer_socket=false", daemon.port);
        let mut connection = None;
        eventually("MariaDB is ready", || {
            daemon.assert_is_running();
            connection = runtime.block_on(mysql_async::Conn::from_url(&url)).ok();
            connection.is_some()
        });
        connection.unwrap().into()
    }

    pub fn restart(&mut self, options: &str) {
        self.daemon.stop();
        self.connection = Self::start(&mut self.daemon, &self.runtime, options);
    }
}

impl Database for Mariadb {
    fn location(&self) -> String {
        format!("mysql: 'mysql://admin:s3cret@localhost:{}/app'", self.daemon.port)
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.runtime.block_on(self.connection.borrow_mut().query_drop(sql)).unwrap();
    }
}

impl Mariadb {
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.runtime.block_on(self.connection.borrow_mut().query_first(sql)).unwrap().unwrap()
    }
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
