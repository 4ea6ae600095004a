//! Opens a service's database for reading, without harm to the service.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::raw;
use crate::source::file_state::FileState;
use crate::source::{Error, Result};

/// How long to wait for a writer to let go of the file.
pub const BRIEF_PATIENCE: Duration = Duration::from_millis(200);
pub const SCAN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Database {
    pub connection: Connection,
    /// The file as it was when we opened it.
    pub file: FileState,
}

impl Database {
    pub fn open(path: &Path, patience: Duration) -> Result<Self> {
        let file = FileState::of(path).map_err(|error| {
            Error::Setup(format!(
                "cannot open {}: {error}; check the path under sqlite:",
                path.display()
            ))
        })?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut database = Self { connection: Connection::open_with_flags(path, flags)?, file };
        database.wait_for_writers(patience)?;
        // Otherwise a quoted name that is no column would be read as a string.
        database.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        database.refuse_to_lock_out_owner()?;
        Ok(database)
    }

    /// Polls each millisecond: SQLite's own back-off would rarely find a gap between busy writers.
    pub fn wait_for_writers(&mut self, patience: Duration) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(1);
        Ok(self.connection.busy_handler(Some(move |attempts: i32| {
            std::thread::sleep(PAUSE);
            PAUSE * attempts.unsigned_abs() < patience
        }))?)
    }

    /// What the header says now; a connection only notices a switch when it next reads.
    fn is_wal(&self) -> bool {
        raw::file_header(&self.connection).is_some_and(|header| raw::says_wal(&header))
    }

    pub fn wal_index_path(&self) -> PathBuf {
        format!("{}-shm", self.connection.path().unwrap_or_default()).into()
    }

    /// Reading a WAL database creates its side files if they are missing. If they belonged to us,
    /// the service could not write to them. SQLite gives those that root creates to the owner.
    fn refuse_to_lock_out_owner(&self) -> Result<()> {
        let is_stranger = ![0, self.file.owner].contains(&nix::unistd::geteuid().as_raw());
        if is_stranger && self.is_wal() && !self.wal_index_path().exists() {
            return Err(Error::unavailable(
                "the service does not have its WAL database open, and opening it as another user \
                 would lock the service out; run bloomgate as the file's owner",
            ));
        }
        Ok(())
    }
}
