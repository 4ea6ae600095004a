//! Follows the pages that writers append to the WAL, which takes no trigger and no index.
//!
//! Each changed leaf of a table names a range of rowids, and those rows are read again. A page of
//! another table only makes us read rows that have not changed.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use rusqlite::Connection;

use super::database::Database;
use super::raw::WalIndex;
use super::scan::key_expression;
use super::value::with_key;
use super::watch::Watch;
use crate::source::file_state::FileState;
use crate::source::selection::quote;
use crate::source::{Change, Part, Result};

const WAL_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: usize = 24;
const TABLE_LEAF: u8 = 13;
const OTHER_TREE_PAGES: [u8; 3] = [2, 5, 10];
/// A restart of the WAL while we read it needs another try.
const ATTEMPTS: usize = 3;

/// The rows on one leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rows {
    first: i64,
    last: i64,
    count: u16,
}

#[derive(Debug, PartialEq)]
pub enum Page {
    Leaf(Rows),
    WithoutRows,
    /// It may hold the end of a long row.
    Unknown,
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut value = 0u64;
    for index in 0..9 {
        let byte = *bytes.split_off_first()?;
        value = if index == 8 {
            value << 8 | u64::from(byte)
        } else {
            value << 7 | u64::from(byte & 0x7f)
        };
        if byte < 0x80 {
            break;
        }
    }
    Some(value.cast_signed())
}

impl Page {
    /// Reads any page but the first, which holds only the schema.
    pub fn of(bytes: &[u8]) -> Self {
        let number = |offset: usize| Some(u16::from_be_bytes(*bytes.get(offset..)?.first_chunk()?));
        let rowid = |cell: u16| {
            let mut cell = bytes.get(usize::from(number(8 + 2 * usize::from(cell))?)..)?;
            varint(&mut cell).and_then(|_| varint(&mut cell))
        };
        let rows = |count| Some(Rows { first: rowid(0)?, last: rowid(count - 1)?, count });
        match (bytes.first(), number(3)) {
            (Some(&TABLE_LEAF), Some(0)) => Self::WithoutRows,
            (Some(&TABLE_LEAF), Some(count)) => rows(count).map_or(Self::Unknown, Self::Leaf),
            (Some(kind), _) if OTHER_TREE_PAGES.contains(kind) => Self::WithoutRows,
            _ => Self::Unknown,
        }
    }
}

pub struct WalFollower {
    file: File,
    page_bytes: usize,
    /// The frames up to here have been read.
    read: WalIndex,
    /// The database's file, and the index just before we looked at it.
    database: (FileState, WalIndex),
    /// The latest rows of each page that is yet to be read again.
    changed: HashMap<u32, Rows>,
    /// For each part, a query for the keys in a range of rowids.
    parts: Vec<(Part, String)>,
    /// A key may lie beyond its leaf, where it can be overwritten unseen.
    has_deep_keys: bool,
}

impl WalFollower {
    /// Must be called before the scan. Returns `None` unless each part is a table with rowids.
    pub fn start(database: &Database, watch: &Watch, parts: &[Part]) -> Result<Option<Self>> {
        let connection = &database.connection;
        let (Some(read), Some(file)) = (watch.wal_index(), watch.file_now()) else {
            return Ok(None);
        };
        let Ok(wal) = File::open(format!("{}-wal", connection.path().unwrap_or_default())) else {
            return Ok(None);
        };
        let page_bytes: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
        let mut follower = Self {
            file: wal,
            page_bytes: page_bytes as usize,
            read,
            database: (file, read),
            changed: HashMap::default(),
            parts: Vec::new(),
            has_deep_keys: false,
        };
        for part in parts {
            let has_rowids = "SELECT 1 FROM pragma_table_list(?1) WHERE type = 'table' AND NOT wr";
            if !connection.prepare(has_rowids)?.exists([&part.table])? {
                return Ok(None);
            }
            let (table, is_deep) = (quote(&part.table), is_deep(connection, part, page_bytes)?);
            let rows =
                format!("FROM {table} WHERE _rowid_ BETWEEN ?1 AND ?2 ORDER BY _rowid_ LIMIT ?3");
            follower
                .parts
                .push((part.clone(), format!("SELECT {}, {is_deep} {rows}", key_expression(part))));
            // A key that stands first is deep only if it is very long, which the scan shows.
            if is_deep.contains('+') {
                follower.has_deep_keys |= connection
                    .prepare(&format!("SELECT 1 FROM {table} WHERE {is_deep}"))?
                    .exists([])?;
            }
        }
        Ok((!parts.is_empty()).then_some(follower))
    }

    pub fn note_key_length(&mut self, bytes: usize) {
        self.has_deep_keys |= bytes > self.page_bytes / 16;
    }

    /// Notes the pages of all commits so far. Returns `None` if some can no longer be read.
    pub fn collect(&mut self, watch: &Watch) -> Option<()> {
        let pages = self.new_pages(watch)?;
        self.changed.extend(pages);
        Some(())
    }

    /// Reports the keys on the changed pages, within the caller's transaction. Returns `None` if
    /// some changes may have been missed.
    pub fn read_rows(
        &mut self,
        connection: &Connection,
        watch: &Watch,
        apply: &mut dyn FnMut(Change),
    ) -> Result<Option<()>> {
        // The transaction may or may not see these, so they are read now and again the next time.
        let Some(newer) = self.new_pages(watch) else { return Ok(None) };
        let ranges: BTreeSet<Rows> =
            self.changed.values().chain(newer.iter().map(|(_, rows)| rows)).copied().collect();
        let mut reread = || -> Result<()> {
            for (part, query) in &self.parts {
                let mut statement = connection.prepare_cached(query)?;
                for Rows { first, last, count } in &ranges {
                    let mut rows = statement.query((first, last, count))?;
                    while let Some(row) = rows.next()? {
                        with_key(row.get_ref(0)?, &mut |key| {
                            part.map.apply(Change::Found(key), apply)
                        })?;
                        self.has_deep_keys |= row.get::<_, bool>(1)?;
                    }
                }
            }
            Ok(())
        };
        let result = reread().inspect(|()| self.changed.clear());
        self.changed.extend(newer);
        result.map(Some)
    }

    fn new_pages(&mut self, watch: &Watch) -> Option<Vec<(u32, Rows)>> {
        let (before, file, after) = (watch.wal_index()?, watch.file_now()?, watch.wal_index()?);
        let (old_file, old_index) = std::mem::replace(&mut self.database, (file, before));
        // Only a checkpoint may write the database itself. Anything else is a copy over it, and
        // so may be a write while the WAL is empty, which is when backups are restored that way.
        if file != old_file && (!after.has_checkpointed_since(&old_index) || after.frames == 0) {
            return None;
        }
        let (pages, index) = (0..ATTEMPTS).find_map(|_| {
            let index = watch.wal_index()?;
            Some((self.pages_until(&index)?, index))
        })?;
        self.read = index;
        let mut leaves = Vec::new();
        for (number, page) in pages {
            match page {
                Page::Leaf(rows) => leaves.push((number, rows)),
                Page::Unknown if self.has_deep_keys => return None,
                _ => {}
            }
        }
        Some(leaves)
    }

    fn pages_until(&self, index: &WalIndex) -> Option<Vec<(u32, Page)>> {
        if index.salt == self.read.salt {
            let count = index.frames.checked_sub(self.read.frames)?;
            return Some(self.frames(self.read.frames, index.salt, |frames, _| frames == count)?.0);
        }
        // The WAL was restarted. The end of the old one stays until the new one reaches it.
        let (new, commits) = self.frames(0, index.salt, |frames, _| frames == index.frames)?;
        let missing = index.commits.wrapping_sub(self.read.commits).checked_sub(commits)?;
        let (mut old, _) =
            self.frames(self.read.frames, self.read.salt, |_, commits| commits == missing)?;
        old.extend(new);
        Some(old)
    }

    /// Reads frames from `start` until their count and that of their commits are enough.
    fn frames(
        &self,
        start: u32,
        salt: [u8; 8],
        is_enough: impl Fn(u32, u32) -> bool,
    ) -> Option<(Vec<(u32, Page)>, u32)> {
        let mut frame = vec![0; FRAME_HEADER_BYTES + self.page_bytes];
        let read = |index: u32, frame: &mut [u8]| {
            let offset =
                WAL_HEADER_BYTES + u64::from(index) * (FRAME_HEADER_BYTES + self.page_bytes) as u64;
            self.file.read_exact_at(frame, offset).ok().filter(|()| frame[8..16] == salt)
        };
        let (mut pages, mut commits) = (Vec::new(), 0);
        while !is_enough(pages.len() as u32, commits) {
            read(start + pages.len() as u32, &mut frame)?;
            let number = u32::from_be_bytes(*frame.first_chunk()?);
            pages.push((
                number,
                if number == 1 {
                    Page::WithoutRows
                } else {
                    Page::of(&frame[FRAME_HEADER_BYTES..])
                },
            ));
            commits += u32::from(frame[4..8] != [0; 4]);
        }
        // Frames are overwritten in order, so if the first is intact, all were.
        (pages.is_empty() || read(start, &mut frame[..FRAME_HEADER_BYTES]).is_some())
            .then_some((pages, commits))
    }
}

/// Returns SQL that holds for a row whose key may end beyond the part of it that is on its leaf.
fn is_deep(connection: &Connection, part: &Part, page_bytes: u32) -> Result<String> {
    let mut statement = connection
        .prepare("SELECT name, hidden, type = 'INTEGER' AND pk = 1 FROM pragma_table_xinfo(?1)")?;
    let columns =
        statement.query_map([&part.table], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
    let columns: Vec<(String, u8, bool)> = columns.collect::<rusqlite::Result<_>>()?;
    let is_in_key = |name: &str| part.key.names().any(|own| own.eq_ignore_ascii_case(name));
    let reads_any = part.condition.is_some()
        || columns.iter().any(|(name, hidden, _)| *hidden > 0 && is_in_key(name));
    let last = columns.iter().rposition(|(name, ..)| reads_any || is_in_key(name));
    let read = columns.iter().take(last.map_or(0, |last| last + 1));
    let lengths: Vec<_> = read
        .filter(|column| !column.2)
        .map(|(name, ..)| format!("ifnull(octet_length({}), 0)", quote(name)))
        .collect();
    // SQLite keeps at least this much on the leaf. The row's header and its numbers take the rest.
    let on_leaf = i64::from(page_bytes - 12 - 64) * 32 / 255 - 23;
    let room = on_leaf - 3 * columns.len() as i64 - 8 * (lengths.len() as i64 + 1);
    Ok(if lengths.is_empty() { "0".into() } else { format!("{} > {room}", lengths.join(" + ")) })
}
