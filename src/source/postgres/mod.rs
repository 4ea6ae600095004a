//! PostgreSQL 13 or later as a source.

mod connection;
mod cursor;
mod log;
mod plan;
mod steadiness;

use futures_util::TryStreamExt;

use super::selection::quote;
use super::server::Session;
use super::{Error, KeyQueries, LogAction, Numbers, Result, Scan, Selection, ServerUrl, Source};
use crate::key::{Match, StoredKey};
use connection::Connection;
use cursor::{Following, PostgresCursor, PostgresPosition};
use log::Log;
use plan::Reading;

pub struct Postgres {
    pub server: ServerUrl,
    pub key_queries: KeyQueries,
}

impl Postgres {
    /// A name in a query is folded to lower case, as PostgreSQL would.
    pub fn selection(query: &str) -> Selection {
        match Selection::from_query(query) {
            Selection::Columns(columns) => {
                Selection::Columns(columns.iter().map(|column| column.lowercased()).collect())
            }
            query => query,
        }
    }

    fn open(
        &self,
        position: Option<PostgresPosition>,
        mut sink: Option<&mut dyn FnMut(StoredKey)>,
    ) -> Result<Scan> {
        let mut session = Session::new()?;
        let (mut following, readings) =
            session.run(Connection::open(&self.server), async |connection| {
                connection.client.batch_execute("BEGIN READ ONLY").await?;
                let readings = Reading::all(connection, &self.key_queries.selection).await?;
                let following = Following::choose(connection, &self.key_queries, &readings).await?;
                if let Some(sink) = &mut sink {
                    read_keys(connection, &readings, sink).await?;
                }
                connection.client.batch_execute("COMMIT").await?;
                Ok((following, readings))
            })?;
        if let Some(position) = position {
            following.resume_at(position)?;
        }
        let scan = Scan::new(PostgresCursor { server: self.server.clone(), session, following });
        Ok(Scan {
            gapless: readings.len() == 1,
            numbers: Numbers::declared_if(readings.iter().any(Reading::is_numeric)),
            ..scan
        })
    }
}

async fn read_keys(
    connection: &Connection,
    readings: &[Reading],
    sink: &mut dyn FnMut(StoredKey),
) -> Result<()> {
    connection
        .client
        .batch_execute("SET LOCAL enable_seqscan = on; SET LOCAL statement_timeout = 0")
        .await?;
    for reading in readings {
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
        Session::new()?.run(Connection::open(&self.server), async |connection| {
            let mut least = Match::Exact;
            for reading in Reading::all(connection, &self.key_queries.selection).await? {
                least = least.max(reading.least_match(connection).await?);
            }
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
        self.key_queries.selection.log_script("BEGIN;\nSET LOCAL lock_timeout = '2s';", |column| {
            match action {
                LogAction::Install => Log(column).installation(),
                LogAction::Remove => Log(column).removal(),
            }
        })
    }

    fn execute(&self, script: &str) -> Result<()> {
        Session::new()?.run(Connection::open(&self.server), async |connection| {
            Ok(connection.client.batch_execute(script).await?)
        })
    }
}

/// A dot separates the schema from the table.
fn table_name(name: &str) -> String {
    name.split('.').map(quote).collect::<Vec<_>>().join(".")
}

fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
