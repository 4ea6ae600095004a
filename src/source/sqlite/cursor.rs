//! Follows a SQLite database from one scan to the next.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::database::{BRIEF_PATIENCE, Database};
use super::log::{Log, Mark};
use super::probe::Probe;
use super::scan::Plan;
use super::wal::WalFollower;
use super::watch::Watch;
use crate::source::tracking::{LogHealth, Way};
use crate::source::{
    Change, ChangeCheck, Cursor, Error, KeyQueries, Method, Progress, Result, Tracking,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SqlitePosition {
    /// A migration may drop triggers and put them back, or move rows without them.
    schema_version: i64,
    marks: Vec<Mark>,
}

/// The best way to follow the database, and where it stands.
pub struct Following {
    way: Way<Probe>,
    logs: Vec<Log>,
    /// Used instead of a probe or a rescan, until it misses a change.
    pub wal: Option<WalFollower>,
    tracking: Tracking,
    pub position: SqlitePosition,
}

impl Following {
    pub fn by_rescan() -> Self {
        Self {
            way: Way::Rescan,
            logs: Vec::new(),
            wal: None,
            tracking: Tracking::by(Method::Rescan),
            position: SqlitePosition::default(),
        }
    }

    /// Must run within a transaction.
    pub fn choose(
        connection: &Connection,
        key_queries: &KeyQueries,
        plans: &[Plan],
    ) -> Result<Self> {
        let mut position =
            SqlitePosition { schema_version: schema_version(connection)?, marks: Vec::new() };
        let logs: Vec<Log> = key_queries.selection.followed_parts().iter().map(Log::of).collect();
        let mut health = Vec::new();
        for log in &logs {
            health.push(match log.is_installed(connection)? {
                false => LogHealth::Absent,
                true => log.end(connection)?.map_or_else(LogHealth::Faulty, |mark| {
                    position.marks.push(mark);
                    LogHealth::Sound
                }),
            });
        }
        let probe = Probe::plan(connection, key_queries, plans)?;
        let (way, tracking) = Way::choose(health, probe);
        Ok(Self { way, logs, wal: None, tracking, position })
    }

    pub fn has_log(&self) -> bool {
        matches!(self.way, Way::Logs)
    }

    fn read(
        &mut self,
        connection: &Connection,
        watch: &Watch,
        waiting: &[&str],
        apply: &mut dyn FnMut(Change),
    ) -> Result<Progress> {
        // A file that was copied over can carry the same change counter as our cached pages.
        if self.has_log() {
            connection.release_memory()?;
        }
        if schema_version(connection)? != self.position.schema_version {
            return Err(Error::Lost("the schema has changed".into()));
        }
        if let Some(wal) = &mut self.wal {
            match wal.read_rows(connection, watch, apply)? {
                Some(()) => return Ok(Progress::Current),
                None => self.wal = None,
            }
        }
        match &self.way {
            Way::Logs => {
                let marks = self
                    .logs
                    .iter()
                    .zip(&self.position.marks)
                    .map(|(log, mark)| log.read(connection, *mark, apply));
                self.position.marks = marks.collect::<Result<_>>()?;
                Ok(Progress::Current)
            }
            Way::Probe(probe) => probe
                .run(connection, waiting, |key| apply(Change::Found(key)))
                .map(|()| Progress::Probed),
            Way::Rescan => Err(Error::Changed("database")),
        }
    }
}

fn schema_version(connection: &Connection) -> Result<i64> {
    Ok(connection.prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?)
}

pub struct SqliteCursor {
    database: Database,
    watch: Arc<Watch>,
    following: Following,
}

impl SqliteCursor {
    pub fn new(mut database: Database, watch: Watch, following: Following) -> Result<Self> {
        database.wait_for_writers(BRIEF_PATIENCE)?;
        database.connection.release_memory()?;
        Ok(Self { database, watch: Arc::new(watch), following })
    }
}

impl Cursor for SqliteCursor {
    fn catch_up(&mut self, waiting: &[&str], apply: &mut dyn FnMut(Change)) -> Result<Progress> {
        if self.watch.is_unchanged_on_inspection() {
            return Ok(Progress::Current);
        }
        self.following.wal.take_if(|wal| wal.collect(&self.watch).is_none());
        if matches!(self.following.way, Way::Rescan) && self.following.wal.is_none() {
            return Err(Error::Changed("database"));
        }
        let before = self.following.position.clone();
        let read = self.watch.read(&mut self.database, |database| {
            self.following.read(&database.connection, &self.watch, waiting, apply)
        });
        let (stamp, progress) = read.inspect_err(|_| self.following.position = before)?;
        // Only now that the filter has the new keys may the change check vouch for it.
        if progress == Progress::Current {
            self.watch.accept(stamp);
        }
        Ok(progress)
    }

    fn change_check(&self) -> Option<Arc<dyn ChangeCheck>> {
        Some(self.watch.clone())
    }

    fn tracking(&self) -> Tracking {
        let tracking = self.following.tracking.clone();
        if self.following.wal.is_some() {
            Tracking { method: Method::Wal, advice: None, ..tracking }
        } else {
            tracking
        }
    }

    /// A busy WAL is soon overwritten.
    fn poll_every(&self) -> Duration {
        Duration::from_millis(if self.following.wal.is_some() { 100 } else { 1000 })
    }

    fn position(&self) -> Option<serde_json::Value> {
        serde_json::to_value(&self.following.position).ok().filter(|_| self.following.has_log())
    }
}
