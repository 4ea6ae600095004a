//! Databases with a table `users (name)`, written by the test's process.

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use super::{Gate, bloomgate, run, stored};

/// Its name is part of what users store, so it is pinned here.
pub const CHANGE_LOG: &str = "users_name_2be96812";

pub fn changelog(action: &str, sets: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let config =
        Gate::write_config(folder.path(), &format!("upstream: http://127.0.0.1:9\n{sets}"));
    run(bloomgate().args(["changelog", action, "--config"]).arg(config))
}

pub trait Database {
    /// The setting that names this database in a source.
    fn location(&self) -> String;

    fn execute(&self, sql: &str);

    /// Runs SQL on a connection of its own.
    fn another_writer(&self) -> Box<dyn Fn(&str) + Send>;

    fn set(&self, settings: &str) -> String {
        let source = format!("{{ {}, table: users, column: name }}", self.location());
        format!("sets:\n  users: {{ source: {source}, freshness: live, {settings} }}")
    }

    fn changelog(&self, action: &str) {
        changelog(action, &self.set(""));
    }

    fn insert(&self, key: &str) {
        self.execute(&format!("INSERT INTO users (name) VALUES ('{key}')"));
    }

    fn rename(&self, old: &str, new: &str) {
        self.execute(&format!("UPDATE users SET name = '{new}' WHERE name = '{old}'"));
    }
}

pub struct Sqlite {
    pub connection: Connection,
    pub path: PathBuf,
    _folder: TempDir,
}

impl Sqlite {
    pub fn new(journal_mode: &str, keys: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.db");
        let database = Self { connection: Connection::open(&path).unwrap(), path, _folder: folder };
        database.connection.busy_timeout(Duration::from_secs(30)).unwrap();
        database.execute(&format!(
            "PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = off;
             CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
             CREATE TABLE visits (page INTEGER);"
        ));
        database.fill(0..keys);
        database
    }

    pub fn fill(&self, numbers: std::ops::Range<usize>) {
        let transaction = self.connection.unchecked_transaction().unwrap();
        let mut insert = self.connection.prepare("INSERT INTO users (name) VALUES (?1)").unwrap();
        numbers.for_each(|number| assert_eq!(insert.execute([stored(number)]).unwrap(), 1));
        transaction.commit().unwrap();
    }
}

impl Database for Sqlite {
    fn location(&self) -> String {
        format!("sqlite: {}", self.path.display())
    }

    #[track_caller]
    fn execute(&self, sql: &str) {
        self.connection.execute_batch(sql).unwrap();
    }

    fn another_writer(&self) -> Box<dyn Fn(&str) + Send> {
        let connection = Connection::open(&self.path).unwrap();
        connection.execute_batch("PRAGMA busy_timeout = 30000; PRAGMA synchronous = off").unwrap();
        Box::new(move |sql| connection.execute_batch(sql).unwrap())
    }
}
