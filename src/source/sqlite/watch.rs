//! Notices any commit, without taking a lock.
//!
//! `PRAGMA data_version` would not do: it locks, which fails impatient rollback-journal writers,
//! and it misses a file that was replaced.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::database::{Database, FileState, SCAN_PATIENCE};
use super::raw::{self, FileHeader, WalHeader};
use crate::source::{Error, Result, Witness};

/// Differs after every commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    file: FileState,
    journal: Journal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Journal {
    /// A commit writes the header before it deletes the journal.
    Rollback(FileHeader),
    Wal(WalHeader),
}

pub struct Watch {
    path: PathBuf,
    /// In WAL mode, the index that we have mapped.
    wal_index: Option<(PathBuf, FileState)>,
    /// A connection of its own, so that a check never waits for a query.
    state: Mutex<(Database, Option<Stamp>)>,
}

impl Watch {
    /// Watches the file that `reader` reads.
    pub fn open(path: &Path, reader: &Database) -> Result<Self> {
        let database = Database::open(path, SCAN_PATIENCE)?;
        if !database.file.is_same_file(&reader.file) {
            return Err(Error::unavailable("the database file was replaced while it was opened"));
        }
        start_reading(&database)?;
        let mode: String =
            database.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        let index = database.wal_index_path();
        let wal_index = (mode == "wal").then(|| FileState::of(&index).map(|file| (index, file)));
        Ok(Self {
            path: path.into(),
            wal_index: wal_index.transpose().map_err(Error::unavailable)?,
            state: Mutex::new((database, None)),
        })
    }

    pub fn is_wal(&self) -> bool {
        self.wal_index.is_some()
    }

    /// Runs `read` in one transaction, and returns a stamp that is no newer than what it saw.
    pub fn read<T>(
        &self,
        reader: &mut Database,
        read: impl FnOnce(&mut Database) -> Result<T>,
    ) -> Result<(Stamp, T)> {
        let stamp = || self.stamp(&self.state.lock().0);
        // A WAL reader does not hold writers off, so its stamp must come first. A rollback reader
        // does, and only then is the header free of changes that may yet be rolled back.
        let early = self.is_wal().then(stamp);
        reader.connection.execute_batch("BEGIN")?;
        let result = start_reading(reader).and_then(|()| {
            let stamp = early.unwrap_or_else(stamp).ok_or_else(|| {
                Error::unavailable(
                    "cannot watch the database: it was replaced, changed its journal mode, or has \
                     a -shm file that is read-only and unused",
                )
            })?;
            Ok((stamp, read(reader)?))
        });
        if !reader.connection.is_autocommit() {
            reader.connection.execute_batch("ROLLBACK")?;
        }
        result
    }

    /// From now on, "unchanged" means since this stamp.
    pub fn accept(&self, stamp: Stamp) {
        self.state.lock().1 = Some(stamp);
    }

    /// Nothing, if the path no longer leads to the files and the journal mode that we opened.
    fn stamp(&self, database: &Database) -> Option<Stamp> {
        let file =
            FileState::of(&self.path).ok().filter(|file| file.is_same_file(&database.file))?;
        let journal = match &self.wal_index {
            Some((path, mapped)) => {
                FileState::of(path).ok().filter(|index| index.is_same_file(mapped))?;
                Journal::Wal(raw::wal_header(&database.connection)?)
            }
            None => Journal::Rollback(
                raw::file_header(&database.connection).filter(|header| !raw::says_wal(header))?,
            ),
        };
        Some(Stamp { file, journal })
    }
}

impl Witness for Watch {
    fn is_unchanged(&self) -> bool {
        let (database, accepted) = &*self.state.lock();
        accepted.is_some() && self.stamp(database) == *accepted
    }
}

/// SQLite takes its locks, and finds out the journal mode, only at the first read.
fn start_reading(database: &Database) -> Result<()> {
    let mut statement =
        database.connection.prepare_cached("SELECT 1 FROM sqlite_schema LIMIT 1")?;
    Ok(statement.exists([]).map(drop)?)
}
