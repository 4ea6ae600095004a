//! A connection to a PostgreSQL primary.

use std::collections::HashMap;

use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};

use crate::clock::Moment;
use crate::source::connection_string::TLS_ADVICE;
use crate::source::{Error, Result};

/// With `row_security` on, a policy would silently hide keys; off, it is an error. A barrier's plan
/// must stay on indexes, however small a table is at first.
const SETTINGS: [&str; 6] = [
    "row_security=off",
    "lock_timeout=2000",
    "statement_timeout=5000",
    "jit=off",
    "enable_seqscan=off",
    "plan_cache_mode=force_generic_plan",
];

pub(super) fn startup_options() -> String {
    SETTINGS.map(|setting| format!("-c {setting} ")).concat()
        + "-c default_transaction_isolation=read\\ committed"
}

/// A crash can lose commits whose transaction ids are then used again. It resets the statistics.
/// A clone of the database has the same catalog, but another row in `pg_database`.
const SERVER_STATE: &str = "
    SELECT pg_is_in_recovery(),
           concat(extract(epoch FROM pg_postmaster_start_time()), ' ',
                  (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver), ' ',
                  (SELECT concat(oid, ':', xmin) FROM pg_database WHERE datname = current_database())),
           current_setting('row_security') = 'off' AND current_setting('lock_timeout') = '2s'";

pub struct Connection {
    pub client: Client,
    /// Differs for another server or database, and after any restart.
    pub epoch: String,
    /// Behind a pooler, nothing may outlast a transaction: it would reach the service's sessions.
    is_pooled: bool,
    statements: HashMap<String, Statement>,
    /// The latest snapshot, and when it was asked for.
    snapshot: (String, Moment),
}

fn epoch_in(state: &Row) -> Result<String> {
    match state.get(0) {
        true => Err(Error::unavailable(
            "the server is a standby, which lags behind commits; name the primary",
        )),
        false => Ok(state.get(1)),
    }
}

impl Connection {
    pub async fn over(client: Client) -> Result<Self> {
        let state = client.query_typed_one(SERVER_STATE, &[]).await?;
        let (epoch, is_pooled) = (epoch_in(&state)?, !state.get::<_, bool>(2));
        Ok(Self {
            client,
            epoch,
            is_pooled,
            statements: HashMap::new(),
            snapshot: Default::default(),
        })
    }

    /// A pooler may give each transaction to another server, so each checks the epoch.
    pub async fn begin(&self) -> Result<()> {
        let settings = SETTINGS.map(|setting| format!("SET LOCAL {setting};")).concat();
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; {settings}");
        let ((), state) = tokio::try_join!(biased; self.client.batch_execute(&begin), self.client.query_typed_one(SERVER_STATE, &[]))?;
        (epoch_in(&state)? == self.epoch)
            .then_some(())
            .ok_or_else(|| Error::unavailable("the pooler now leads to another server"))
    }

    /// Runs one statement of a barrier, in one round trip.
    pub async fn ask(
        &mut self,
        query: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>> {
        if self.is_pooled {
            let (client, query) = (&self.client, self.client.query_typed(query, values));
            let (begun, rows, ended) =
                tokio::join!(biased; self.begin(), query, client.batch_execute("COMMIT"));
            return begun.and(ended.and(rows).map_err(Into::into));
        }
        if !self.statements.contains_key(query) {
            let types: Vec<_> = values.iter().map(|(_, kind)| kind.clone()).collect();
            self.statements.insert(query.into(), self.client.prepare_typed(query, &types).await?);
        }
        let values: Vec<_> = values.iter().map(|(value, _)| *value).collect();
        Ok(self.client.query(&self.statements[query], &values).await?)
    }

    /// Returns a snapshot that was taken after the moment. One serves all the sets that waited for it.
    pub async fn snapshot_after(&mut self, moment: Moment) -> Result<&str> {
        if self.snapshot.1 <= moment {
            let (asked, rows) =
                (Moment::now(), self.ask("SELECT pg_current_snapshot()::text", &[]).await?);
            self.snapshot = (rows[0].get(0), asked);
        }
        Ok(&self.snapshot.0)
    }

    /// The query's plan, as text.
    pub async fn explain(&self, query: &str) -> Result<String> {
        let rows = self.client.query(&format!("EXPLAIN (VERBOSE, COSTS OFF) {query}"), &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect::<Vec<&str>>().join("\n"))
    }
}

pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => error
            .hint()
            .map_or_else(|| error.message().into(), |hint| format!("{}. {hint}", error.message())),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let message = explain(&error);
        match error.code().map(|code| &code.code()[..2]) {
            // Bad credentials, database, schema, data, SQL or privileges; or a stale prepared query.
            Some("28" | "3D" | "3F" | "22" | "42" | "0A" | "25") => Self::Setup(message),
            None if message.contains("TLS") => {
                Self::Unavailable(format!("{message}; {TLS_ADVICE}"))
            }
            _ => Self::Unavailable(message),
        }
    }
}
