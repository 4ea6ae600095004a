//! Notices any commit, without taking a lock.
//!
//! `PRAGMA data_version` would not do: it locks, which fails impatient rollback-journal writers,
//! and it misses a file that was replaced.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::database::{Database, SCAN_PATIENCE};
use super::raw::{self, FileHeader, WalIndex};
use crate::source::file_notifier::{FileNotifier, is_local};
use crate::source::file_state::FileState;
use crate::source::{ChangeCheck, Error, Result};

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
    Wal([u32; 24]),
}

pub struct Watch {
    path: PathBuf,
    /// In WAL mode, the index that we have mapped.
    wal_index: Option<(PathBuf, FileState)>,
    /// Any other file system can stall, so only the follower may touch it.
    is_local: bool,
    state: Mutex<WatchState>,
}

struct WatchState {
    /// A connection of its own, so that a check never waits for a query.
    database: Database,
    accepted: Option<Stamp>,
    notifier: FileNotifier,
    /// The file when we last looked, unless the path then led elsewhere.
    file: Option<FileState>,
}

impl Watch {
    /// Watches the file that `reader` reads.
    pub(super) fn beside(path: &Path, reader: &Database) -> Result<Self> {
        let watch = Self::of(path)?;
        let is_same = watch.state.lock().database.file.is_same_file(&reader.file);
        is_same
            .then_some(watch)
            .ok_or_else(|| Error::unavailable("the database file was replaced while it was opened"))
    }

    pub fn of(path: &Path) -> Result<Self> {
        let database = Database::open(path, SCAN_PATIENCE)?;
        start_reading(&database)?;
        let mode: String =
            database.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        let index = database.wal_index_path();
        let wal_index = (mode == "wal").then(|| FileState::of(&index).map(|file| (index, file)));
        let wal_index = wal_index.transpose().map_err(Error::unavailable)?;
        let paths = wal_index.iter().map(|(index, _)| index.clone()).chain([path.into()]);
        let state = WatchState {
            database,
            accepted: None,
            notifier: FileNotifier::new(paths.collect()),
            file: None,
        };
        Ok(Self {
            path: path.into(),
            wal_index,
            is_local: is_local(path),
            state: Mutex::new(state),
        })
    }

    pub fn is_wal(&self) -> bool {
        self.wal_index.is_some()
    }

    /// Runs `read` in one transaction, and returns a stamp that is no newer than what it saw.
    pub(super) fn read<T>(
        &self,
        reader: &mut Database,
        read: impl FnOnce(&mut Database) -> Result<T>,
    ) -> Result<(Stamp, T)> {
        let stamp = || self.stamp_now();
        // A WAL reader does not hold writers off, so its stamp must come first. A rollback reader
        // does, and only then is the header free of changes that may yet be rolled back.
        let early = self.is_wal().then(stamp);
        reader.connection.execute_batch("BEGIN")?;
        let result = start_reading(reader).and_then(|()| {
            let stamp = early.unwrap_or_else(stamp).ok_or_else(|| {
                Error::Lost(
                    "cannot watch the database: it was replaced, changed its journal mode, or has \
                     a -shm file that is read-only and unused"
                        .into(),
                )
            })?;
            Ok((stamp, read(reader)?))
        });
        if !reader.connection.is_autocommit() {
            reader.connection.execute_batch("ROLLBACK")?;
        }
        result
    }

    /// Returns `None` if the file was replaced. In WAL mode, it is no newer than what any later read sees.
    pub fn stamp_now(&self) -> Option<Stamp> {
        let state = &mut *self.state.lock();
        Some(Stamp { file: self.file(state, true)?, journal: self.journal(&state.database)? })
    }

    /// Returns `None` if the file was replaced.
    pub(super) fn file_now(&self) -> Option<FileState> {
        self.file(&mut self.state.lock(), true)
    }

    pub(super) fn wal_index(&self) -> Option<WalIndex> {
        const ATTEMPTS: usize = 100;
        (0..ATTEMPTS).take_while(|_| self.is_wal()).find_map(|attempt| {
            if attempt > 0 {
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            WalIndex::of(&raw::wal_header(&self.state.lock().database.connection)?)
        })
    }

    /// From now on, "unchanged" means since this stamp.
    /// With `None`, the database counts as changed.
    pub fn accept(&self, stamp: impl Into<Option<Stamp>>) {
        self.state.lock().accepted = stamp.into();
    }

    /// Like [`ChangeCheck::is_unchanged`], but also notices a new mount.
    pub fn is_unchanged_on_inspection(&self) -> bool {
        self.has_accepted_stamp(true)
    }

    fn has_accepted_stamp(&self, inspect: bool) -> bool {
        let state = &mut *self.state.lock();
        // The journal comes first: on a busy database it differs, and is the cheaper to read.
        state.accepted.is_some_and(|accepted| {
            self.journal(&state.database) == Some(accepted.journal)
                && self.file(state, inspect) == Some(accepted.file)
        })
    }

    /// Returns `None` if the path no longer leads to the files that we opened.
    fn file(&self, state: &mut WatchState, inspect: bool) -> Option<FileState> {
        if state.notifier.has_event() || inspect {
            let still = |path: &Path, opened: &FileState| {
                FileState::of(path).ok().filter(|file| file.is_same_file(opened))
            };
            let has_index =
                self.wal_index.as_ref().is_none_or(|(path, mapped)| still(path, mapped).is_some());
            state.file = still(&self.path, &state.database.file).filter(|_| has_index);
        }
        state.file
    }

    /// Returns `None` if the journal mode is not the one that we found.
    fn journal(&self, database: &Database) -> Option<Journal> {
        match self.is_wal() {
            true => raw::wal_header(&database.connection)
                .and_then(|header| Some(Journal::Wal(*header.first_chunk()?))),
            false => raw::file_header(&database.connection)
                .filter(|header| !raw::says_wal(header))
                .map(Journal::Rollback),
        }
    }
}

impl ChangeCheck for Watch {
    fn is_unchanged(&self) -> bool {
        self.is_local && self.has_accepted_stamp(false)
    }

    fn ended_unchanged(&self) -> bool {
        let state = self.state.lock();
        state.accepted.is_some_and(|stamp| Some(stamp.journal) == self.journal(&state.database))
    }
}

/// SQLite takes its locks, and finds out the journal mode, only at the first read.
fn start_reading(database: &Database) -> Result<()> {
    let mut statement =
        database.connection.prepare_cached("SELECT 1 FROM sqlite_schema LIMIT 1")?;
    Ok(statement.exists([]).map(drop)?)
}
