//! The first PostgreSQL on the `PATH`, or else Debian's, and PgBouncer before it.

use tokio::runtime::Runtime;

use super::servers::{MAKE_CERTIFICATES, runtime};
use super::{Daemon, Database, eventually, run};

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

    fn another_writer(&self) -> Box<dyn Fn(&str) + Send> {
        let session = self.another_session();
        Box::new(move |sql| session.execute(sql))
    }
}

/// PostgreSQL as the gate sees it through another port. The test writes to it directly.
pub struct Indirect<'a>(pub &'a Postgres, pub u16);

impl Database for Indirect<'_> {
    fn location(&self) -> String {
        self.0.location().replace(&self.0.daemon.port.to_string(), &self.1.to_string())
    }

    fn execute(&self, sql: &str) {
        self.0.execute(sql);
    }

    fn another_writer(&self) -> Box<dyn Fn(&str) + Send> {
        self.0.another_writer()
    }
}

pub fn start_pgbouncer(server_port: u16, mode: &str) -> Daemon {
    let mut daemon = Daemon::new("KILL");
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
         unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = {mode}\nserver_round_robin = 1\nmin_pool_size = 3\n",
        server_port, daemon.port
    );
    std::fs::write(daemon.path("settings"), settings).unwrap();
    std::fs::write(daemon.path("users"), r#""admin" "s3cret""#).unwrap();
    daemon.start("pgbouncer settings");
    daemon
}
