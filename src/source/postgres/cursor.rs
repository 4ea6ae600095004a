//! Follows a PostgreSQL database by its snapshots: equal snapshots mean that nothing committed.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::PostgresServer;
use super::connection::Connection;
use super::log::{Log, MAX_ROWS_AT_ONCE};
use super::plan::Reading;
use super::probe::Probe;
use super::{literal, table_name};
use crate::clock::Moment;
use crate::key::StoredKey;
use crate::source::server::BarrierConnection;
use crate::source::tracking::Way;
use crate::source::{Change, Cursor, Error, KeyQueries, Part, Progress, Result, Tracking};
use tokio_postgres::types::Type;

/// While probing, the catalog is only watched for a better or a broken plan.
const CATALOG_CHECK_WHILE_PROBING: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct PostgresPosition {
    epoch: String,
    snapshot: String,
    catalog: String,
}

pub struct Following {
    way: Way<Probe>,
    /// Those that have logs.
    parts: Vec<Part>,
    is_numeric: bool,
    tracking: Tracking,
    /// Yields the snapshot and the catalog's fingerprint, and the log's rows that are new since `$1`.
    news_query: String,
    position: PostgresPosition,
    /// Whether the last call found a change. The next one then does not first ask if there is one.
    is_busy: bool,
    catalog_checked: Instant,
}

impl Following {
    pub async fn choose(
        connection: &mut Connection,
        key_queries: &KeyQueries,
        readings: &[Reading],
    ) -> Result<Self> {
        let parts = key_queries.selection.parts();
        let state = format!(
            "SELECT pg_current_snapshot()::text, ({})",
            fingerprint(connection, parts).await?
        );
        // Before the triggers are checked, so that any later change to them shows.
        let row = connection.client.query_one(&state, &[]).await?;
        let position = PostgresPosition {
            epoch: connection.epoch.clone(),
            snapshot: row.get(0),
            catalog: row.get(1),
        };
        let mut news_query = format!(
            "SELECT NULL::bool, NULL::bool, NULL::int4, concat_ws(' ', s, c) FROM ({state}) state (s, c) WHERE $1::text IS NOT NULL"
        );

        let mut logs = Vec::new();
        for part in key_queries.selection.followed_parts() {
            logs.push(Log(part).health(connection).await?);
        }
        let (way, tracking) =
            Way::choose(logs, Probe::plan(connection, key_queries, readings).await?);
        if let Way::Logs = way {
            for (index, (part, reading)) in parts.iter().zip(readings).enumerate() {
                news_query +=
                    &format!(" UNION ALL {}", Log(part).news(index, reading.is_numeric()));
            }
        }
        Ok(Self {
            way,
            parts: parts.into(),
            is_numeric: readings.iter().all(Reading::is_numeric),
            tracking,
            news_query,
            position,
            is_busy: false,
            catalog_checked: Instant::now(),
        })
    }

    pub fn resume_at(&mut self, position: PostgresPosition) -> Result<()> {
        self.position = position;
        self.is_busy = true;
        self.has_log().then_some(()).ok_or_else(Error::no_log_to_resume)
    }

    pub fn has_log(&self) -> bool {
        matches!(self.way, Way::Logs)
    }

    async fn catch_up(
        &mut self,
        connection: &mut Connection,
        asked: Moment,
        waiting: &[&str],
        apply: &mut dyn FnMut(Change),
    ) -> Result<Progress> {
        if connection.epoch != self.position.epoch {
            return Err(Error::Lost(
                "the database was replaced, or its server has restarted".into(),
            ));
        }
        if !self.is_busy {
            if connection.snapshot_after(asked).await? == self.position.snapshot {
                return Ok(Progress::Current);
            }
            self.is_busy = true;
        }
        if self.has_log() || self.catalog_checked.elapsed() > CATALOG_CHECK_WHILE_PROBING {
            let snapshot = self.read_news(connection, apply).await?;
            if self.has_log() {
                self.is_busy = std::mem::replace(&mut self.position.snapshot, snapshot)
                    != self.position.snapshot;
                return Ok(Progress::Current);
            }
        }
        let Way::Probe(probe) = &self.way else {
            return Err(Error::Changed("database"));
        };
        let found = probe.run(connection, waiting).await?;
        found.iter().for_each(|key| apply(Change::Found(StoredKey::new(key, self.is_numeric))));
        Ok(Progress::Probed)
    }

    /// Returns the snapshot of the one statement that read it all.
    async fn read_news(
        &mut self,
        connection: &mut Connection,
        apply: &mut dyn FnMut(Change),
    ) -> Result<String> {
        let rows =
            connection.ask(&self.news_query, &[(&self.position.snapshot, Type::TEXT)]).await?;
        let oldest_unseen = transaction_id(&self.position.snapshot)?;
        let mut state = None;
        for row in &rows {
            match (row.get(0), row.get(1), row.get::<_, &str>(3)) {
                (None, _, text) => state = text.split_once(' '),
                (Some(numeric), Some(added), key) => {
                    let part = &self.parts[row.get::<_, i32>(2) as usize];
                    part.map.apply(Change::new(StoredKey::new(key, numeric), added), apply)
                }
                (Some(_), None, deleted) if transaction_id(deleted)? < oldest_unseen => {}
                (Some(_), None, _) => return Err(Error::gap()),
            }
        }
        self.catalog_checked = Instant::now();
        match state {
            _ if rows.len() > MAX_ROWS_AT_ONCE => {
                Err(Error::Lost("too many changes at once".into()))
            }
            Some((snapshot, catalog)) if catalog == self.position.catalog => Ok(snapshot.into()),
            _ => Err(Error::Lost("the table, its triggers or its partitions have changed".into())),
        }
    }
}

/// The id itself, or the oldest running one of a snapshot.
fn transaction_id(text: &str) -> Result<u64> {
    text.split(':').next().and_then(|id| id.parse().ok()).ok_or_else(Error::gap)
}

/// A query whose result changes with anything that could let a key past the triggers.
///
/// A catalog row's `xmin` changes with every update, so it also shows a change that was undone.
async fn fingerprint(connection: &Connection, parts: &[Part]) -> Result<String> {
    const WITH_PARTS: &str = "
        WITH RECURSIVE parts (oid) AS (
          SELECT to_regclass(unnest($1::text[]))::oid UNION SELECT inhrelid FROM pg_inherits JOIN parts ON inhparent = oid)
        SELECT coalesce(array_agg(oid ORDER BY oid) FILTER (WHERE oid IS NOT NULL), '{}')::text FROM parts";
    let names: Vec<String> =
        parts.iter().flat_map(|part| [table_name(&part.table), Log(part).table()]).collect();
    let tables = literal(connection.client.query_one(WITH_PARTS, &[&names]).await?.get(0));
    let list = |items: Vec<String>| {
        format!(
            "ARRAY[{}]::text[]",
            items.iter().map(|item| literal(item)).collect::<Vec<_>>().join(", ")
        )
    };
    let (names, keys) = (
        list(names),
        list(parts.iter().flat_map(|part| part.key.names().map(Into::into)).collect()),
    );
    let prepared = list(lingering_prepared_transactions(connection).await?);
    Ok(format!(
        "SELECT md5(coalesce(string_agg(part, ',' ORDER BY part COLLATE \"C\"), '')) FROM (
           SELECT to_regclass(unnest({names}))::oid::text
           UNION ALL SELECT concat_ws(':', oid, xmin, relfilenode) FROM pg_class WHERE oid = ANY ({tables}::oid[])
           UNION ALL SELECT concat_ws(':', inhrelid, xmin) FROM pg_inherits WHERE inhparent = ANY ({tables}::oid[])
           UNION ALL SELECT indexrelid::text FROM pg_index WHERE indrelid = ANY ({tables}::oid[]) AND indisvalid
           UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid = ANY ({tables}::oid[]) AND attname = ANY ({keys}::name[])
           UNION ALL SELECT concat_ws(':', xmin, (SELECT xmin FROM pg_proc WHERE oid = tgfoid))
             FROM pg_trigger WHERE tgrelid = ANY ({tables}::oid[]) AND starts_with(tgname, 'bloomgate')
           UNION ALL SELECT id::text FROM pg_snapshot_xip(pg_current_snapshot()) id WHERE id::xid::text = ANY ({prepared})
         ) parts (part)"
    ))
}

/// A prepared transaction outlives a crash or a failover, but its rows in the unlogged log do not.
/// So its end needs a new scan. One that ends at once, as nearly all do, is not waited for.
async fn lingering_prepared_transactions(connection: &Connection) -> Result<Vec<String>> {
    const PREPARED: &str = "SELECT ARRAY(SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database())";
    let mut lingering: Vec<String> = connection.client.query_one(PREPARED, &[]).await?.get(0);
    if !lingering.is_empty() {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let still: Vec<String> = connection.client.query_one(PREPARED, &[]).await?.get(0);
        lingering.retain(|id| still.contains(id));
    }
    Ok(lingering)
}

pub(super) struct PostgresCursor {
    pub server: PostgresServer,
    pub connection: BarrierConnection<Connection>,
    pub following: Following,
}

impl Cursor for PostgresCursor {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        let asked = Moment::now();
        self.connection.ask(&self.server, async |connection| {
            self.following.catch_up(connection, asked, waiting, apply).await
        })
    }

    fn tracking(&self) -> Tracking {
        self.following.tracking.clone()
    }

    fn position(&self) -> Option<serde_json::Value> {
        serde_json::to_value(&self.following.position).ok().filter(|_| self.following.has_log())
    }
}
