//! SQLite as a source: read in short transactions, and watched without any lock.

mod cursor;
mod database;
mod log;
mod probe;
mod raw;
mod scan;
mod shortcut;
mod value;
mod wal;
mod watch;

use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::shared::in_turn;
use super::{Error, KeyQueries, LogAction, Numbers, Result, Scan, Source};
use crate::key::{Match, StoredKey};
use cursor::{Following, SqliteCursor};
use database::{BRIEF_PATIENCE, Database, SCAN_PATIENCE};
use log::Log;
use probe::Probe;
use scan::Plan;
#[cfg(feature = "fuzzing")]
pub use wal::Page;
use wal::WalFollower;
use watch::Stamp;
pub use watch::Watch;

pub struct Sqlite {
    pub path: PathBuf,
    pub key_queries: KeyQueries,
    /// An export is only ever read whole.
    pub is_snapshot: bool,
}

/// The database as one transaction saw it.
struct Opened {
    database: Database,
    watch: Watch,
    stamp: Stamp,
    plans: Vec<Plan>,
    following: Following,
}

impl Sqlite {
    fn open(&self) -> Result<Opened> {
        let mut database = Database::open(&self.path, SCAN_PATIENCE)?;
        let watch = Watch::beside(&self.path, &database)?;
        let (stamp, (following, plans)) = watch.read(&mut database, |database| {
            let plans = Plan::all(database, &self.key_queries.selection)?;
            let following = match self.is_snapshot {
                true => Following::by_rescan(),
                false => Following::choose(&database.connection, &self.key_queries, &plans)?,
            };
            Ok((following, plans))
        })?;
        Ok(Opened { database, watch, stamp, plans, following })
    }

    fn read_keys(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        const KEYS_BETWEEN_WAL_READS: u64 = 1 << 14;
        let (selection, mut opened) = (&self.key_queries.selection, self.open()?);
        let Opened { database, watch, plans, following, stamp } = &mut opened;
        watch.accept(*stamp);
        if following.has_log() {
            plans.iter_mut().for_each(Plan::leave_no_gap);
        } else if !self.is_snapshot {
            following.wal = WalFollower::start(database, watch, selection.followed_parts())?;
        }
        let (mut has_parents, mut count) = (false, 0u64);
        for (index, plan) in plans.iter().enumerate() {
            let mut sink = selection.sink(index, &mut has_parents, sink);
            plan.run(database, &mut |key| {
                count += 1;
                following.wal.take_if(|wal| {
                    wal.note_key_length(key.text().len());
                    count.is_multiple_of(KEYS_BETWEEN_WAL_READS) && wal.collect(watch).is_none()
                });
                sink(key);
            })?;
        }
        opened.into_scan(selection.hides_parents(has_parents))
    }
}

impl Opened {
    fn into_scan(self, hides_parents: bool) -> Result<Scan> {
        Ok(Scan {
            may_be_probed: !self.following.has_log(),
            hides_parents,
            surplus_keys: 0,
            // A key can move from a table that is yet to be read to one that has been.
            gapless: matches!(self.plans[..], [Plan { gapless: true, .. }]),
            numbers: Numbers::declared_if(self.plans.iter().any(|plan| plan.numeric)),
            origin: self.database.file.inode,
            modified: Some(self.database.file.modified.into()),
            supplement: None,
            conditions: http::HeaderMap::new(),
            cursor: Box::new(SqliteCursor::new(self.database, self.watch, self.following)?),
        })
    }
}

impl Source for Sqlite {
    fn describe(&self) -> String {
        format!("{} in {}", self.key_queries.selection, self.path.display())
    }

    fn verify(&self) -> Result<()> {
        let mut database = Database::open(&self.path, BRIEF_PATIENCE)?;
        let plans = Plan::all(&mut database, &self.key_queries.selection)?;
        Probe::plan(&database.connection, &self.key_queries, &plans).map(drop)
    }

    /// An export's collation says nothing about the service's.
    fn least_match(&self) -> Result<Match> {
        if self.is_snapshot {
            return Ok(Match::Exact);
        }
        let mut database = Database::open(&self.path, SCAN_PATIENCE)?;
        let plans = Plan::all(&mut database, &self.key_queries.selection)?;
        Ok(plans.iter().map(|plan| plan.least_match).max().unwrap_or(Match::Exact))
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        in_turn(&self.path.to_string_lossy(), || self.read_keys(sink))
    }

    fn resume(&self, position: serde_json::Value) -> Result<Scan> {
        let mut opened = self.open()?;
        if !opened.following.has_log() {
            return Err(Error::no_log_to_resume());
        }
        opened.following.position = serde_json::from_value(position).map_err(Error::unavailable)?;
        opened.into_scan(false)
    }

    fn log_script(&self, action: LogAction) -> Result<String> {
        self.key_queries.selection.log_script("BEGIN IMMEDIATE;", |part| match action {
            LogAction::Install => Log::of(part).installation(),
            LogAction::Remove => Log::of(part).removal(),
        })
    }

    fn execute(&self, script: &str) -> Result<()> {
        let connection =
            Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(SCAN_PATIENCE)?;
        Ok(connection.execute_batch(script)?)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // `Unknown` is how SQLite reports faulty SQL.
            None | Some(ErrorCode::Unknown | ErrorCode::NotADatabase | ErrorCode::CannotOpen) => {
                Self::Setup(error.to_string())
            }
            Some(ErrorCode::OperationInterrupted) => {
                Self::unavailable("the scan gave way to a writer")
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::unavailable(error),
            Some(_) => Self::Lost(error.to_string()),
        }
    }
}
