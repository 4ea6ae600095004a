//! MySQL or MariaDB as a source.
//!
//! Neither a log table's ids nor the binary log's position follow the order of commits, so there
//! is no cheap proof that nothing has changed. Every batch of misses is probed.

mod probe;
mod server;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::server::{BarrierConnection, Server};
use super::tracking::Way;
use super::{
    Change, Cursor, Error, KeyQueries, Numbers, Part, Progress, Result, Scan, Source, Tracking,
    keys_of_blob,
};
use crate::key::{Match, StoredKey};
use probe::Probe;
pub use server::MysqlServer;

const BINARY_CHARACTER_SET: u16 = 63;

pub struct Mysql {
    pub server: MysqlServer,
    pub key_queries: KeyQueries,
}

#[derive(Clone, Copy, PartialEq)]
enum KeyType {
    Integer,
    /// `BINARY(16)`
    Uuid,
    Text,
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A literal in hexadecimal reads the same in every `sql_mode`.
fn key_expression(part: &Part) -> String {
    let literal = |text: &str| {
        format!(
            "_utf8mb4 x'{}'",
            text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()
        )
    };
    part.key
        .only_name()
        .map_or_else(|| format!("concat({})", part.key.pieces(literal, quote).join(", ")), quote)
}

impl Mysql {
    fn queries(&self) -> Vec<String> {
        self.key_queries.selection.queries(|part| {
            format!(
                "SELECT {} FROM {} WHERE {}",
                key_expression(part),
                quote(&part.table),
                part.filter()
            )
        })
    }

    fn open(&self, mut sink: Option<&mut dyn FnMut(StoredKey)>) -> Result<Scan> {
        let (selection, mut has_parents, mut types) =
            (&self.key_queries.selection, false, Vec::new());
        let probe = self.server.run(sink.is_some(), async |connection| {
            for (index, query) in self.queries().iter().enumerate() {
                types.push(key_type(connection, query).await?);
                if let Some(sink) = &mut sink {
                    read_keys(
                        connection,
                        query,
                        &mut selection.sink(index, &mut has_parents, sink),
                    )
                    .await?;
                }
            }
            Probe::plan(connection, &self.key_queries).await
        })?;
        let (way, tracking) = Way::choose(Vec::new(), probe);
        let cursor = MysqlCursor {
            server: self.server.clone(),
            connection: self.server.barrier_connection(),
            way,
            tracking,
            is_numeric: types.iter().all(|own| *own == KeyType::Integer),
        };
        Ok(Scan {
            gapless: types.len() == 1,
            numbers: Numbers::declared_if(types.contains(&KeyType::Integer)),
            may_be_probed: true,
            hides_parents: selection.hides_parents(has_parents),
            ..Scan::new(cursor)
        })
    }
}

impl Source for Mysql {
    fn describe(&self) -> String {
        format!("{} in {}", self.key_queries.selection, self.server)
    }

    fn verify(&self) -> Result<()> {
        self.open(None).map(drop)
    }

    fn least_match(&self) -> Result<Match> {
        self.server.run(false, async |connection| {
            let mut least = Match::Exact;
            for query in self.queries() {
                least = least.max(match key_type(connection, &query).await? {
                    KeyType::Uuid => Match::Loose,
                    _ => match_of_collation(connection, &query).await?,
                });
            }
            Ok(least)
        })
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        self.open(Some(sink))
    }
}

/// How far the collation of the query's keys folds them. Most also ignore trailing spaces.
async fn match_of_collation(connection: &mut Conn, query: &str) -> Result<Match> {
    let ask = format!("SELECT collation((SELECT * FROM ({query}\n) stored_keys LIMIT 0))");
    let name: String = connection.query_first(ask).await?.unwrap_or_default();
    Ok(match &*name {
        _ if name.contains("_ai_") || name.ends_with("_ci") && !name.contains("_as_") => {
            Match::Loose
        }
        _ if name.ends_with("_ci") => Match::CaseInsensitive,
        _ if name == "binary" || name.contains("nopad") || name.contains("_0900_") => Match::Exact,
        _ => Match::CaseInsensitive,
    })
}

async fn key_type(connection: &mut Conn, query: &str) -> Result<KeyType> {
    use ColumnType::*;
    let statement = connection.prep(query).await?;
    let ([column], 0) = (&*statement.columns(), statement.num_params()) else {
        return Err(Error::not_one_column());
    };
    let is_binary = column.flags().contains(ColumnFlags::BINARY_FLAG)
        && column.character_set() == BINARY_CHARACTER_SET;
    match column.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
        | MYSQL_TYPE_LONGLONG => Ok(KeyType::Integer),
        MYSQL_TYPE_STRING if is_binary && column.column_length() == 16 => Ok(KeyType::Uuid),
        MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => Ok(KeyType::Text),
        text if text.is_character_type() => Ok(KeyType::Text),
        other => Err(Error::unspelled(&format!("{other:?}").replace("MYSQL_TYPE_", ""))),
    }
}

async fn read_keys(
    connection: &mut Conn,
    query: &str,
    sink: &mut dyn FnMut(StoredKey),
) -> Result<()> {
    let mut rows = connection.exec_iter(query, ()).await?;
    let is_binary =
        rows.columns_ref().iter().any(|column| column.character_set() == BINARY_CHARACTER_SET);
    while let Some(row) = rows.next().await? {
        match &row[0] {
            Value::NULL => {}
            Value::Bytes(bytes) if is_binary => {
                keys_of_blob(bytes, sink)?;
                // `UUID_TO_BIN(id, 1)` stores the three parts of the time in reverse.
                if bytes.len() == 16 {
                    keys_of_blob(
                        &[&bytes[4..8], &bytes[2..4], &bytes[..2], &bytes[8..]].concat(),
                        sink,
                    )?;
                }
            }
            Value::Bytes(bytes) => sink(StoredKey::Text(&String::from_utf8_lossy(bytes))),
            number => sink(StoredKey::Number(&number.as_sql(false))),
        }
    }
    Ok(())
}

struct MysqlCursor {
    server: MysqlServer,
    connection: BarrierConnection<Conn>,
    way: Way<Probe>,
    tracking: Tracking,
    is_numeric: bool,
}

impl Cursor for MysqlCursor {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        let Way::Probe(probe) = &self.way else {
            return Err(Error::unavailable(self.tracking.advice.as_deref().unwrap_or_default()));
        };
        let found = self
            .connection
            .ask(&self.server, async |connection| probe.run(connection, waiting).await)?;
        found
            .into_iter()
            .for_each(|key| apply(Change::Found(StoredKey::new(key, self.is_numeric))));
        Ok(Progress::Probed)
    }

    fn tracking(&self) -> Tracking {
        self.tracking.clone()
    }
}
