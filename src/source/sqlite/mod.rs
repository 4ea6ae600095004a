//! SQLite as a source: read in short transactions, and watched without any lock.

mod database;
mod raw;
mod scan;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::ErrorCode;

use super::{
    Change, Cursor, Error, Progress, Result, Scan, Selection, Source, StoredKey, Tracking, Witness,
};
use database::Database;
use scan::Plan;
use watch::Watch;

pub struct Sqlite {
    pub path: PathBuf,
    pub selection: Selection,
}

impl Source for Sqlite {
    fn describe(&self) -> String {
        format!("{} in {}", self.selection, self.path.display())
    }

    fn verify(&self) -> Result<()> {
        let mut database = Database::open(&self.path, database::BRIEF_PATIENCE)?;
        Plan::all(&mut database, &self.selection).map(drop)
    }

    fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
        let mut database = Database::open(&self.path, database::SCAN_PATIENCE)?;
        let watch = Arc::new(Watch::open(&self.path, &database)?);
        let (stamp, plans) =
            watch.read(&mut database, |database| Plan::all(database, &self.selection))?;
        watch.accept(stamp);
        for plan in &plans {
            plan.run(&mut database, sink)?;
        }
        Ok(Scan {
            gapless: plans.iter().all(|plan| plan.gapless),
            numeric: plans.iter().any(|plan| plan.numeric),
            origin: database.file.inode,
            cursor: Box::new(SqliteCursor { watch }),
        })
    }
}

struct SqliteCursor {
    watch: Arc<Watch>,
}

impl Cursor for SqliteCursor {
    fn catch_up(&mut self, _: &[&str], _: &mut dyn FnMut(Change)) -> Result<Progress> {
        Ok(match self.watch.is_unchanged_on_inspection() {
            true => Progress::Current,
            false => Progress::Lost("the database has changed".into()),
        })
    }

    fn witness(&self) -> Option<Arc<dyn Witness>> {
        Some(self.watch.clone())
    }

    fn tracking(&self) -> Tracking {
        Tracking::Rescan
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
            Some(_) => Self::unavailable(error),
        }
    }
}
