//! The demo's sample API: user profiles in SQLite. It knows nothing of bloomgate.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path as Key, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

use crate::counter::Counter;

const NAMES: [&str; 16] = [
    "ada", "alan", "anna", "bob", "carl", "dora", "emil", "eva", "ines", "joan", "kai", "lena",
    "mia", "noor", "omar", "zoe",
];

/// The name of the user with this number. Numbers past the last user give names that are free.
pub fn username(number: u64) -> String {
    let count = NAMES.len() as u64;
    format!("{}{}", NAMES[(number % count) as usize], number / count)
}

pub struct Service {
    database: Mutex<Connection>,
    pub requests: Counter,
}

type Reply = Result<(StatusCode, Json<Value>), StatusCode>;

impl Service {
    pub fn create(path: &Path, users: u64) -> Result<Arc<Self>> {
        let mut database = Connection::open(path)?;
        let transaction = database.transaction()?;
        transaction.execute_batch(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT NOT NULL COLLATE NOCASE)",
        )?;
        let mut insert = transaction.prepare("INSERT INTO users (name) VALUES (?1)")?;
        (0..users).try_for_each(|number| insert.execute([username(number)]).map(drop))?;
        drop(insert);
        transaction.execute_batch("CREATE UNIQUE INDEX users_name ON users (name)")?;
        transaction.commit()?;
        database.pragma_update(None, "journal_mode", "wal")?;
        Ok(Arc::new(Self { database: Mutex::new(database), requests: Counter::default() }))
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/", get(axum::response::Html(include_str!("../../../web/signup.html"))))
            .route("/users/{name}", get(show).put(sign_up))
            .with_state(self)
    }

    fn query(&self, sql: &str, name: &str) -> Result<Option<Value>, StatusCode> {
        self.requests.increment();
        let profile = |row: &rusqlite::Row| {
            Ok(json!({ "id": row.get::<_, i64>(0)?, "name": row.get::<_, String>(1)? }))
        };
        let database = self.database.lock();
        let row = database
            .prepare_cached(sql)
            .and_then(|mut query| query.query_row([name], profile).optional());
        row.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }
}

async fn show(State(service): State<Arc<Service>>, Key(name): Key<String>) -> Reply {
    Ok(match service.query("SELECT id, name FROM users WHERE name = ?1", &name)? {
        Some(profile) => (StatusCode::OK, Json(profile)),
        None => (StatusCode::NOT_FOUND, Json(json!({ "error": format!("no user {name}") }))),
    })
}

async fn sign_up(State(service): State<Arc<Service>>, Key(name): Key<String>) -> Reply {
    Ok(
        match service
            .query("INSERT OR IGNORE INTO users (name) VALUES (?1) RETURNING id, name", &name)?
        {
            Some(profile) => (StatusCode::CREATED, Json(profile)),
            None => (StatusCode::CONFLICT, Json(json!({ "error": format!("{name} is taken") }))),
        },
    )
}
