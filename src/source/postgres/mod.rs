//! PostgreSQL 13 or later as a source.

mod connection;
mod cursor;
mod log;
mod plan;
mod probe;
mod server;
mod steadiness;

use futures_util::TryStreamExt;

use super::selection::quote;
use super::server::Server;
use super::{Error, KeyQueries, LogAction, Numbers, Result, Scan, Selection, Source};
use crate::key::{Match, StoredKey};
use connection::Connection;
use cursor::{Following, PostgresCursor, PostgresPosition};
use log::Log;
use plan::Reading;
pub use server::PostgresServer;

pub struct Postgres {
    pub server: PostgresServer,
    pub key_queries: KeyQueries,
}

impl Postgres {
    fn open(
        &self,
        position: Option<PostgresPosition>,
        mut sink: Option<&mut dyn FnMut(StoredKey)>,
    ) -> Result<Scan> {
        let (selection, mut has_parents) = (&self.key_queries.selection, false);
        let (mut following, readings) = self.server.run(sink.is_some(), async |connection| {
            connection.begin().await?;
            let readings = Reading::all(connection, selection).await?;
            let following = Following::choose(connection, &self.key_queries, &readings).await?;
            if let Some(sink) = &mut sink {
                read_keys(connection, selection, &readings, &mut has_parents, sink).await?;
            }
            connection.client.batch_execute("COMMIT").await?;
            Ok((following, readings))
        })?;
        if let Some(position) = position {
            following.resume_at(position)?;
        }
        let (may_be_probed, connection) = (!following.has_log(), self.server.barrier_connection());
        let scan = Scan::new(PostgresCursor { server: self.server.clone(), connection, following });
        Ok(Scan {
            may_be_probed,
            hides_parents: selection.hides_parents(has_parents),
            gapless: readings.len() == 1,
            numbers: Numbers::declared_if(readings.iter().any(Reading::is_numeric)),
            ..scan
        })
    }
}

async fn read_keys(
    connection: &Connection,
    selection: &Selection,
    readings: &[Reading],
    has_parents: &mut bool,
    sink: &mut dyn FnMut(StoredKey),
) -> Result<()> {
    connection
        .client
        .batch_execute("SET LOCAL enable_seqscan = on; SET LOCAL statement_timeout = 0")
        .await?;
    for (index, reading) in readings.iter().enumerate() {
        let mut sink = selection.sink(index, has_parents, sink);
        let mut rows = std::pin::pin!(connection.client.query_raw(&reading.query, [""; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            sink(StoredKey::new(row.try_get(0)?, reading.is_numeric()));
        }
    }
    Ok(())
}

impl Source for Postgres {
    fn describe(&self) -> String {
        format!("{} in {}", self.key_queries.selection, self.server)
    }

    fn verify(&self) -> Result<()> {
        self.open(None, None).map(drop)
    }

    fn least_match(&self) -> Result<Match> {
        self.server.run(false, async |connection| {
            connection.begin().await?;
            let mut least = Match::Exact;
            for reading in Reading::all(connection, &self.key_queries.selection).await? {
                least = least.max(reading.least_match(connection).await?);
            }
            connection.client.batch_execute("COMMIT").await?;
            Ok(least)
        })
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.open(None, Some(sink))
    }

    fn resume(&self, position: serde_json::Value) -> Result<Scan> {
        self.open(Some(serde_json::from_value(position).map_err(Error::unavailable)?), None)
    }

    fn log_script(&self, action: LogAction) -> Result<String> {
        self.key_queries.selection.log_script("BEGIN;\nSET LOCAL lock_timeout = '2s';", |part| {
            match action {
                LogAction::Install => Log(part).installation(),
                LogAction::Remove => Log(part).removal(),
            }
        })
    }

    fn execute(&self, script: &str) -> Result<()> {
        self.server
            .run(false, async |connection| Ok(connection.client.batch_execute(script).await?))
    }
}

/// A dot separates the schema from the table.
fn table_name(name: &str) -> String {
    name.split('.').map(quote).collect::<Vec<_>>().join(".")
}

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
