//! The change log: for each column, a table of recent additions and removals that triggers fill.

use std::sync::LazyLock;

use regex::Regex;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::value::with_key;
use crate::source::selection::quote;
use crate::source::{Change, Error, LOG_ROWS_KEPT, Part, Result};

/// The latest row that has been read from one log.
///
/// Ids can be used again after a restore. The random nonce shows that the row is still the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    id: i64,
    nonce: i64,
}

pub struct Log {
    part: Part,
    name: String,
}

impl Log {
    pub fn of(part: &Part) -> Self {
        let part = part.lowercased();
        Self { name: format!("bloomgate_{}", part.tag()), part }
    }

    fn key_in(&self, row: &str) -> String {
        self.part.expression(|column| format!("{row}.{}", quote(column)))
    }

    /// The name and definition of the table, and then of each trigger.
    ///
    /// The table has no constraint, since a writer's conflict clause would apply to it.
    fn objects(&self) -> [(String, String); 5] {
        let (log, table) = (&self.name, quote(&self.part.table));
        let record = |added: u8, row: &str| {
            format!(
                "INSERT INTO {log} (added, key, nonce) VALUES ({added}, {}, random());",
                self.key_in(row)
            )
        };
        let (addition, mut removal) = (record(1, "new"), record(0, "old"));
        let mut is_changed =
            format!("{} COLLATE BINARY IS NOT {}", self.key_in("old"), self.key_in("new"));
        // Any write may make a row meet the condition, so each is logged as an addition.
        if self.part.condition.is_some() {
            (is_changed, removal) = ("1".into(), "SELECT 1;".into());
        }
        let trigger = |event: &str, definition: String| {
            (format!("{log}_{event}"), format!("CREATE TRIGGER {log}_{event} {definition}"))
        };
        [
            (
                log.clone(),
                format!("CREATE TABLE {log} (id INTEGER PRIMARY KEY, added, key, nonce)"),
            ),
            trigger(
                "prune",
                format!(
                    "AFTER INSERT ON {log} WHEN new.id % 256 = 0\nBEGIN DELETE FROM {log} WHERE id < new.id - {LOG_ROWS_KEPT}; END"
                ),
            ),
            trigger("insert", format!("AFTER INSERT ON {table}\nBEGIN {addition} END")),
            trigger("delete", format!("AFTER DELETE ON {table}\nBEGIN {removal} END")),
            // `UPDATE OF` would miss generated columns and changes of rowid.
            trigger(
                "update",
                format!(
                    "AFTER UPDATE ON {table} WHEN {is_changed}\nBEGIN {addition}\n  {removal} END"
                ),
            ),
        ]
    }

    pub fn removal(&self) -> String {
        let triggers: String = self.objects()[1..]
            .iter()
            .map(|(name, _)| format!("DROP TRIGGER IF EXISTS {name};\n"))
            .collect();
        format!("{triggers}DROP TABLE IF EXISTS {};\n", self.name)
    }

    pub fn installation(&self) -> String {
        let definitions: String =
            self.objects().iter().map(|(_, definition)| format!("{definition};\n")).collect();
        // A trigger on a column that does not exist would fail the service's writes. This fails first.
        let (table, key) = (quote(&self.part.table), self.key_in("t"));
        format!(
            "{}CREATE TABLE {1} AS SELECT {key} FROM {table} t NOT INDEXED LIMIT 0;\nDROP TABLE {1};\n{definitions}INSERT INTO {1} (nonce) VALUES (random());\n",
            self.removal(),
            self.name
        )
    }

    pub fn is_installed(&self, connection: &Connection) -> Result<bool> {
        Ok(connection.table_exists(None::<&str>, &*self.name)?)
    }

    /// Where the log ends now, or why it cannot be trusted.
    pub fn end(&self, connection: &Connection) -> Result<Result<Mark, String>> {
        static RUNS_AFTER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?is)^create\s+trigger\b.*?\bafter\b.*\bbegin\b").expect("a valid pattern")
        });
        let part = &self.part;
        let mut statement = connection.prepare("SELECT name, sql FROM sqlite_schema WHERE lower(tbl_name) IN (?1, ?2) AND sql NOT NULL ORDER BY rowid")?;
        let present =
            statement.query_map([&part.table, &self.name], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let present: Vec<(String, String)> = present.collect::<rusqlite::Result<_>>()?;
        let own = self.objects();
        if !own.iter().all(|object| present.contains(object)) {
            return Ok(Err(format!(
                "a trigger of the change log of {part} is missing or altered, as after a migration"
            )));
        }
        // SQLite runs the newest trigger first. If that fails under `OR FAIL`, or raises `IGNORE` or
        // `FAIL`, the row stays and the older triggers never run.
        let mut newer = present.iter().skip_while(|object| !own[2..].contains(object));
        if let Some((name, _)) =
            newer.find(|object| !own.contains(object) && RUNS_AFTER.is_match(&object.1))
        {
            return Ok(Err(format!(
                "trigger {name:?} is newer than the change log of {part}, and could keep a key out of it"
            )));
        }
        let last = format!("SELECT id, nonce FROM {} ORDER BY id DESC LIMIT 1", self.name);
        let mark =
            connection.query_row(&last, [], |row| Ok(Mark { id: row.get(0)?, nonce: row.get(1)? }));
        Ok(mark.optional()?.ok_or_else(|| format!("the change log of {part} was emptied")))
    }

    /// Reports the rows after `mark`, and returns the new mark.
    pub fn read(
        &self,
        connection: &Connection,
        mark: Mark,
        apply: &mut dyn FnMut(Change),
    ) -> Result<Mark> {
        let mut statement = connection.prepare_cached(&format!(
            "SELECT id, nonce, added, key FROM {} WHERE id >= ?1 ORDER BY id",
            self.name
        ))?;
        let mut rows = statement.query([mark.id])?;
        let mut last: Option<Mark> = None;
        while let Some(row) = rows.next()? {
            let next = Mark { id: row.get(0)?, nonce: row.get(1)? };
            match last.replace(next) {
                None if next == mark => {}
                Some(previous) if next.id == previous.id + 1 => {
                    let added = row.get(2)?;
                    with_key(row.get_ref(3)?, &mut |key| {
                        self.part.map.apply(Change::new(key, added), apply)
                    })?;
                }
                _ => return Err(Error::gap()),
            }
        }
        last.ok_or_else(Error::gap)
    }
}
