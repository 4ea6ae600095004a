//! The first MariaDB on the `PATH`, or the MySQL server that `MYSQLD` names.

use std::cell::RefCell;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::runtime::Runtime;

use super::servers::{MAKE_CERTIFICATES, runtime};
use super::{Daemon, Database, eventually, run, stored};

const OPTIONS: &str = "--no-defaults --datadir=$PWD/data --socket=$PWD/socket --port=$PORT --bind-address=127.0.0.1 \
    --innodb-flush-log-at-trx-commit=2 --ssl-cert=$PWD/cert.pem --ssl-key=$PWD/key.pem";
const PREPARE_MYSQL: &str = r#"
    printf '%s\n' "CREATE DATABASE app;" "CREATE USER admin IDENTIFIED BY 's3cret';" "GRANT ALL ON *.* TO admin;" >users.sql
    $MYSQLD --no-defaults --initialize-insecure --datadir=$PWD/data --init-file=$PWD/users.sql"#;

pub struct Mariadb {
    pub daemon: Daemon,
    session: Session,
}

struct Session {
    connection: RefCell<Conn>,
    runtime: Runtime,
}

fn is_mysql() -> bool {
    std::env::var_os("MYSQLD").is_some()
}

impl Session {
    fn open(port: u16) -> Option<Self> {
        let url = format!("mysql://admin:s3cret@127.0.0.1:{port}/app?prefer_socket=false");
        let runtime = runtime();
        Some(Self { connection: runtime.block_on(Conn::from_url(url)).ok()?.into(), runtime })
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.runtime.block_on(self.connection.borrow_mut().query_drop(sql)).unwrap();
    }
}

impl Mariadb {
    pub fn new(keys: usize) -> Self {
        let mut daemon = Daemon::new("TERM");
        let prepare = if is_mysql() { PREPARE_MYSQL } else { "mkdir -p data/app" };
        run(&mut daemon.command(&format!("{MAKE_CERTIFICATES}\n{prepare}")));
        let database = Self { session: Self::start(&mut daemon, ""), daemon };
        database.execute("CREATE TABLE users (id serial, name varchar(99) COLLATE utf8mb4_general_ci UNIQUE); CREATE TABLE visits (page int)");
        if keys > 0 {
            database.insert(&(0..keys).map(stored).collect::<Vec<_>>().join("'), ('"));
        }
        database
    }

    fn start(daemon: &mut Daemon, options: &str) -> Session {
        daemon.start(&match is_mysql() {
            true => format!("$MYSQLD {OPTIONS} --mysqlx=0 --skip-log-bin {options}"),
            false => format!(
                "mariadbd {OPTIONS} --skip-grant-tables --innodb-log-file-size=8M {options}"
            ),
        });
        let mut session = None;
        eventually("MariaDB is ready", || {
            daemon.assert_is_running();
            session = Session::open(daemon.port);
            session.is_some()
        });
        session.unwrap()
    }

    pub fn restart(&mut self, options: &str) {
        self.daemon.stop();
        self.session = Self::start(&mut self.daemon, options);
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        let Session { connection, runtime } = &self.session;
        runtime.block_on(connection.borrow_mut().query_first(sql)).unwrap().unwrap()
    }
}

impl Database for Mariadb {
    fn location(&self) -> String {
        format!("mysql: 'mysql://admin:s3cret@localhost:{}/app'", self.daemon.port)
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.session.execute(sql);
    }

    fn another_writer(&self) -> Box<dyn Fn(&str) + Send> {
        let session = Session::open(self.daemon.port).unwrap();
        Box::new(move |sql| session.execute(sql))
    }
}
