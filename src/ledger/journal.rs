//! A set's entries on disk: a SQLite database, which two processes can share during an upgrade.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{Entry, State};
use crate::clock::Time;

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

pub struct Journal {
    database: Connection,
    /// Holds the latest sequence number. SQLite takes a WAL that is cut short or gone for a crash,
    /// and drops its commits without a word.
    mark: File,
}

/// SQLite checks its structure, but not the values in it.
fn checksum(id: i64, time: Time, state: &[u8]) -> u32 {
    crc32fast::hash(&[&id.to_le_bytes()[..], &time.0.to_le_bytes(), state].concat())
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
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
            Ok(Self { database: connection, mark })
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
        self.mark.read_at(&mut mark, 0)?;
        let verdict: String =
            self.database.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", Damaged("its structure is broken"));
        self.read_after(0)?;
        self.forgotten()?;
        Ok(i64::from_le_bytes(mark) > self.last_sequence()?)
    }

    fn last_sequence(&self) -> Result<i64> {
        let mut select =
            self.database.prepare_cached("SELECT ifnull(max(seq), 0) FROM sqlite_sequence")?;
        Ok(select.query_row([], |row| row.get(0))?)
    }

    pub(super) fn with_loss(mut self) -> Result<Self> {
        self.append(&[Entry::new(Time::now(), State::Unknown("(the journal was lost)".into()))])
            .map(|()| self)
    }

    /// On disk when it returns. Ignores an entry that is no further on than the one it has.
    pub(super) fn append(&mut self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let transaction =
            self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut insert = transaction.prepare_cached(
            "REPLACE INTO entries (id, time, rank, state, checksum) SELECT ?1, ?2, ?3, ?4, ?5
             WHERE NOT EXISTS (SELECT 1 FROM entries WHERE id = ?1 AND rank >= ?3)",
        )?;
        for entry in entries {
            let state = serde_json::to_string(&entry.state)?;
            let checksum = checksum(entry.id, entry.time, state.as_bytes());
            insert.execute((entry.id, entry.time.0, entry.rank(), state, checksum))?;
        }
        drop(insert);
        transaction.commit()?;
        Ok(self.mark.write_all_at(&self.last_sequence()?.to_le_bytes(), 0)?)
    }

    /// The entries that were appended after `sequence`, and the last one's.
    pub(super) fn read_after(&self, mut sequence: i64) -> Result<(Vec<Entry>, i64)> {
        let mut select = self.database.prepare_cached(
            "SELECT sequence, id, time, state, checksum FROM entries WHERE sequence > ?1 ORDER BY 1",
        )?;
        let (mut rows, mut entries) = (select.query([sequence])?, Vec::new());
        while let Some(row) = rows.next()? {
            sequence = row.get(0)?;
            let (id, time, state) = (row.get(1)?, Time(row.get(2)?), row.get_ref(3)?.as_bytes()?);
            ensure!(
                checksum(id, time, state) == row.get::<_, u32>(4)?,
                Damaged("a checksum is wrong")
            );
            entries.push(Entry { id, time, state: serde_json::from_slice(state)? });
        }
        Ok((entries, sequence))
    }

    pub fn keys_before(&self, time: Time, mut take: impl FnMut(&str)) -> Result<()> {
        for entry in self.read_after(0)?.0.iter().filter(|entry| entry.time < time) {
            if let State::Known(keys) = &entry.state {
                keys.iter().for_each(|key| take(key));
            }
        }
        Ok(())
    }

    /// Entries are dropped for the sake of a saved filter. If that is lost, so are their keys.
    pub fn doubt_if_forgotten_after(&mut self, covered: Time) -> Result<()> {
        let forgotten = self.forgotten()?;
        let doubt = || Entry::local(forgotten, "(writes that only a lost filter had)");
        self.append((forgotten > covered).then(doubt).as_slice())
    }

    pub fn forget_before(&self, time: Time) -> Result<()> {
        let latest: Option<i64> = self.database.query_row(
            "SELECT max(time) FROM entries WHERE time < ?1",
            [time.0],
            |row| row.get(0),
        )?;
        if let Some(latest) = latest {
            self.set_note(FORGOTTEN, &Time(latest).max(self.note(FORGOTTEN)?))?;
            self.database.execute("DELETE FROM entries WHERE time <= ?1", [latest])?;
        }
        Ok(())
    }

    /// The time of the latest entry that has been dropped.
    pub(super) fn forgotten(&self) -> Result<Time> {
        self.note(FORGOTTEN)
    }

    pub(super) fn len(&self) -> Result<u64> {
        Ok(self
            .database
            .query_row("SELECT count(*) FROM entries", [], |row| row.get::<_, u32>(0))?
            .into())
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
            .execute_batch(include_str!("../../tests/fixtures/journal.v1.sql"))
            .unwrap();
        let mut journal = Journal::open_or_replace(&path).unwrap();
        let entry = |id, state| Entry { id, time: Time(id * 1000), state };
        let stored = [
            entry(1, State::Known(vec!["ann".into()])),
            entry(2, State::Open("POST /users".into())),
            entry(3, State::Unknown("POST /x".into())),
        ];
        assert_eq!(journal.read_after(0).unwrap(), (stored.to_vec(), 3));
        assert_eq!(journal.forgotten().unwrap(), Time(500));

        let (closed, late) = (
            entry(2, State::Known(vec!["bob".into()])),
            entry(1, State::Open("POST /users".into())),
        );
        journal.append(&[closed.clone(), late, stored[1].clone()]).unwrap();
        assert_eq!(journal.read_after(3).unwrap().0, [closed]);
    }
}
