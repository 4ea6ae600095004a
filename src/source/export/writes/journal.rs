//! A set's entries on disk: a SQLite database, which two processes can share during an upgrade.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{WriteEntry, WriteState};
use crate::clock::{Moment, Time};

const FORMAT_VERSION: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS entries (
      sequence INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER UNIQUE, time INTEGER, rank INTEGER, state TEXT,
      checksum INTEGER);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
    PRAGMA user_version = 1";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damaged(&'static str);

/// A mark file is cut to this length while entries wait in memory, which takes no free space.
const BROKEN_MARK_BYTES: u64 = 1;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The entries up to these sequence numbers.
pub struct Settled {
    pub(super) closed: i64,
    pub(super) open: i64,
    /// What [`Journal::forgotten`] is to return once they are dropped.
    pub(super) mark: Time,
}

const IS_SETTLED: &str = "sequence <= iif(rank = 0, ?2, ?1)";

pub(super) struct Journal {
    database: Connection,
    /// Holds the latest sequence number. SQLite takes a WAL that is cut short or gone for a crash,
    /// and drops its commits without a word.
    mark: File,
    /// The entries that could not be written, and why and when that last failed.
    unsaved: Vec<WriteEntry>,
    fault: Option<(String, Moment)>,
}

/// SQLite checks its structure, but not the values in it.
fn checksum(id: i64, time: Time, state: &[u8]) -> u32 {
    crc32fast::hash(&[&id.to_le_bytes()[..], &time.0.to_le_bytes(), state].concat())
}

impl Journal {
    fn open(path: &Path) -> Result<Self> {
        let open = || {
            crate::state::create_folder(path.parent().unwrap_or(path))?;
            // Closing a file that SQLite has open would drop its locks, so only a new one is touched.
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).ok();
            let connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            let version: u32 =
                connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
            ensure!(
                version <= FORMAT_VERSION,
                "it has format version {version}; upgrade bloomgate"
            );
            connection.execute_batch("PRAGMA journal_mode = wal; PRAGMA synchronous = full")?;
            if version == 0 {
                connection.execute_batch(&format!("BEGIN IMMEDIATE; {SCHEMA}; COMMIT"))?;
            }
            let mut options = OpenOptions::new();
            let mark = options
                .read(true)
                .write(true)
                .create(true)
                .mode(0o600)
                .open(path.with_extension("journal-mark"))?;
            if mark.metadata()?.len() == 0 {
                mark.set_len(8)?;
            }
            Ok(Self { database: connection, mark, unsaved: Vec::new(), fault: None })
        };
        open()
            .with_context(|| format!("cannot use the journal {}; check state_dir", path.display()))
    }

    /// A damaged journal is set aside. The new one begins with the doubt that this leaves.
    pub(super) fn open_or_replace(path: &Path) -> Result<Self> {
        let is_damage = |error: &anyhow::Error| match error.downcast_ref::<rusqlite::Error>() {
            // Not a full disk or a lock: what a column of the wrong type, or a lost table, gives.
            Some(error) => matches!(
                error.sqlite_error_code(),
                None | Some(
                    ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown
                )
            ),
            None => {
                error.is::<Damaged>()
                    || error.is::<serde_json::Error>()
                    || error.is::<FromSqlError>()
            }
        };
        let is_emptied = path.metadata().is_ok_and(|file| file.len() == 0);
        match Self::open(path).and_then(|journal| Ok((journal.has_lost_its_end()?, journal))) {
            Ok((has_lost, journal)) if has_lost || is_emptied => journal.with_loss(),
            Err(error) if is_damage(&error) => {
                warn!(file = %path.display(), error = format!("{error:#}"), "setting the damaged journal aside");
                std::fs::rename(path, path.with_extension("journal-damaged"))?;
                Self::open(path)?.with_loss()
            }
            opened => opened.map(|(_, journal)| journal),
        }
    }

    /// Fails if any of it is damaged.
    fn has_lost_its_end(&self) -> Result<bool> {
        // First, since another process may be appending.
        let mut mark = [0; 8];
        let is_broken = self.mark.read_at(&mut mark, 0)? as u64 == BROKEN_MARK_BYTES;
        let verdict: String =
            self.database.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damaged("its structure is broken"));
        self.read_after(0)?;
        self.forgotten()?;
        Ok(is_broken || i64::from_le_bytes(mark) > self.last_sequence()?)
    }

    fn last_sequence(&self) -> Result<i64> {
        let mut select =
            self.database.prepare_cached("SELECT ifnull(max(seq), 0) FROM sqlite_sequence")?;
        Ok(select.query_row([], |row| row.get(0))?)
    }

    pub(super) fn with_loss(mut self) -> Result<Self> {
        self.append(&[WriteEntry::new(WriteState::Unknown("(the journal was lost)".into()))])
            .map(|()| self)
    }

    /// Ignores an entry that is no further on than the one it has. Entries that do not fit on the
    /// disk are kept in memory, and a restart then knows that some were lost.
    pub(super) fn append(&mut self, entries: &[WriteEntry]) -> Result<()> {
        self.unsaved.extend_from_slice(entries);
        let now = Moment::now();
        if self.unsaved.is_empty()
            || self.fault.as_ref().is_some_and(|last| now < last.1 + RETRY_PAUSE)
        {
            return self.keep_mark_broken();
        }
        self.fault = self.write_unsaved().err().map(|error| (error.to_string(), now));
        self.keep_mark_broken()
    }

    fn keep_mark_broken(&self) -> Result<()> {
        let broken = self.fault.as_ref().map_or(Ok(()), |_| self.mark.set_len(BROKEN_MARK_BYTES));
        broken.context("cannot write the journal, nor note that it is incomplete")
    }

    pub(super) fn unsaved(&self) -> &[WriteEntry] {
        &self.unsaved
    }

    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_ref().map(|(cause, _)| &**cause)
    }

    fn write_unsaved(&mut self) -> Result<()> {
        let transaction =
            self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut insert = transaction.prepare_cached(
            "REPLACE INTO entries (id, time, rank, state, checksum) SELECT ?1, ?2, ?3, ?4, ?5
             WHERE NOT EXISTS (SELECT 1 FROM entries WHERE id = ?1 AND rank >= ?3)",
        )?;
        for entry in &self.unsaved {
            let state = serde_json::to_string(&entry.state)?;
            let checksum = checksum(entry.id, entry.time, state.as_bytes());
            insert.execute((entry.id, entry.time.0, entry.rank(), state, checksum))?;
        }
        drop(insert);
        transaction.commit()?;
        self.mark.write_all_at(&self.last_sequence()?.to_le_bytes(), 0)?;
        self.unsaved.clear();
        Ok(())
    }

    /// The entries that were appended after `sequence`, each with its own.
    pub(super) fn read_after(&self, sequence: i64) -> Result<Vec<(i64, WriteEntry)>> {
        self.read("sequence > ?1", [sequence])
    }

    pub(super) fn read_settled(&self, settled: &Settled) -> Result<Vec<WriteEntry>> {
        let entries = self.read(IS_SETTLED, [settled.closed, settled.open])?;
        Ok(entries.into_iter().map(|(_, entry)| entry).collect())
    }

    fn read(&self, condition: &str, values: impl Params) -> Result<Vec<(i64, WriteEntry)>> {
        let mut select = self.database.prepare_cached(&format!(
            "SELECT sequence, id, time, state, checksum FROM entries WHERE {condition} ORDER BY 1"
        ))?;
        let (mut rows, mut entries) = (select.query(values)?, Vec::new());
        while let Some(row) = rows.next()? {
            let (id, time, state) = (row.get(1)?, Time(row.get(2)?), row.get_ref(3)?.as_bytes()?);
            ensure!(
                checksum(id, time, state) == row.get::<_, u32>(4)?,
                Damaged("a checksum is wrong")
            );
            entries.push((
                row.get(0)?,
                WriteEntry { id, time, state: serde_json::from_slice(state)? },
            ));
        }
        Ok(entries)
    }

    pub(super) fn has_entry(&self, id: i64) -> Result<bool> {
        Ok(self.database.prepare_cached("SELECT 1 FROM entries WHERE id = ?1")?.exists([id])?)
    }

    pub(super) fn forget(&self, settled: &Settled) -> Result<()> {
        if settled.closed > 0 {
            self.set_note(FORGOTTEN, &settled.mark.max(self.forgotten()?))?;
            let delete = format!("DELETE FROM entries WHERE {IS_SETTLED}");
            self.database.execute(&delete, [settled.closed, settled.open])?;
        }
        Ok(())
    }

    /// A time that is no earlier than that of any entry that has been dropped.
    pub(super) fn forgotten(&self) -> Result<Time> {
        self.note(FORGOTTEN)
    }

    pub(super) fn note<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let value: Option<String> = self
            .database
            .query_row("SELECT value FROM notes WHERE name = ?1", [name], |row| row.get(0))
            .optional()?;
        Ok(value.map(|value| serde_json::from_str(&value)).transpose()?.unwrap_or_default())
    }

    pub(super) fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        Ok(self
            .database
            .execute("REPLACE INTO notes VALUES (?1, ?2)", (name, serde_json::to_string(value)?))
            .map(drop)?)
    }
}

const FORGOTTEN: &str = "forgotten";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_pinned() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("users.journal");
        Connection::open(&path)
            .unwrap()
            .execute_batch(include_str!("../../../../tests/fixtures/journal.v1.sql"))
            .unwrap();
        let mut journal = Journal::open_or_replace(&path).unwrap();
        let entry = |id, state| WriteEntry { id, time: Time(id * 1000), state };
        let stored = [
            entry(1, WriteState::Known(vec!["ann".into()])),
            entry(2, WriteState::Open("POST /users".into())),
            entry(3, WriteState::Unknown("POST /x".into())),
        ];
        assert_eq!(journal.read_after(0).unwrap(), (1..).zip(stored.clone()).collect::<Vec<_>>());
        assert_eq!(journal.forgotten().unwrap(), Time(500));

        let (closed, late) = (
            entry(2, WriteState::Known(vec!["bob".into()])),
            entry(1, WriteState::Open("POST /users".into())),
        );
        journal.append(&[closed.clone(), late, stored[1].clone()]).unwrap();
        assert_eq!(journal.read_after(3).unwrap(), [(4, closed)]);
    }
}
