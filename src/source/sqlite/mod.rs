//! SQLite as a source: read in short transactions, and watched without any lock.

mod cursor;
mod database;
mod log;
mod probe;
mod raw;
mod scan;
mod shortcut;
mod value;
mod watch;

use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Error, KeyQueries, LogAction, Numbers, Result, Scan, Source};
use crate::key::{Match, StoredKey};
use cursor::{Following, SqliteCursor};
use database::{BRIEF_PATIENCE, Database, SCAN_PATIENCE};
use log::Log;
use probe::Probe;
use scan::Plan;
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
                false => Following::choose(
                    &database.connection,
                    &self.key_queries,
                    &plans,
                    watch.is_wal(),
                )?,
            };
            Ok((following, plans))
        })?;
        Ok(Opened { database, watch, stamp, plans, following })
    }
}

impl Opened {
    fn into_scan(self) -> Result<Scan> {
        Ok(Scan {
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
        let mut opened = self.open()?;
        opened.watch.accept(opened.stamp);
        if opened.following.has_log() {
            opened.plans.iter_mut().for_each(Plan::leave_no_gap);
        }
        opened.plans.iter().try_for_each(|plan| plan.run(&mut opened.database, sink))?;
        opened.into_scan()
    }

    fn resume(&self, position: serde_json::Value) -> Result<Scan> {
        let mut opened = self.open()?;
        if !opened.following.has_log() {
            return Err(Error::no_log_to_resume());
        }
        opened.following.position = serde_json::from_value(position).map_err(Error::unavailable)?;
        opened.into_scan()
    }

    fn log_script(&self, action: LogAction) -> Result<String> {
        self.key_queries.selection.log_script("BEGIN IMMEDIATE;", |column| match action {
            LogAction::Install => Log::of(column).installation(),
            LogAction::Remove => Log::of(column).removal(),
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
