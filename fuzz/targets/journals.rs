//! However a killed process's journal is damaged, it is refused, or has every key, or admits doubt.
//!
//! Each four bytes of input are one damage: what to do to which file, where, and with what.
#![no_main]

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use bloomgate::source::Presence;
use bloomgate::source::export::writes::{WriteEntry, WriteLog, WriteState};
use bloomgate::source::export::{ExportSettings, Snapshot};

const FILES: [&str; 3] = ["set.journal", "set.journal-wal", "set.journal-mark"];
const KEYS: i64 = 120;

fn open(folder: &tempfile::TempDir) -> Option<WriteLog> {
    let snapshot =
        Snapshot { max_age: Duration::MAX, export_lag: Duration::from_secs(3600), redis: None };
    let state_dir = folder.path().into();
    let settings =
        ExportSettings { set: "set".into(), state_dir, is_complete: false, snapshot: None };
    WriteLog::open(&settings, &snapshot).ok()
}

fn record(log: &WriteLog, numbers: Range<i64>) {
    let entry = |number| WriteEntry::new(WriteState::Known(vec![format!("key{number}")]));
    drop(log.record(numbers.map(entry).collect()));
    log.flush();
}

/// Most entries are in the database, and the latest in its WAL.
static ORIGINAL: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    record(&open(&folder).unwrap(), 0..KEYS - 2);
    rusqlite::Connection::open(folder.path().join(FILES[0]))
        .unwrap()
        .execute_batch("VACUUM; PRAGMA wal_checkpoint(truncate)")
        .unwrap();
    let log = open(&folder).unwrap();
    (KEYS - 2..KEYS).for_each(|number| record(&log, number..number + 1));
    FILES.map(|name| std::fs::read(folder.path().join(name)).unwrap())
});

libfuzzer_sys::fuzz_target!(|damages: &[u8]| {
    let mut files = ORIGINAL.clone();
    for [how, low, high, value] in damages.as_chunks().0.iter().take(8) {
        let file = &mut files[usize::from(how & 1)];
        let place = usize::from(u16::from_le_bytes([*low, *high]));
        match (how >> 1 & 7, file.get_mut(place..)) {
            (0, _) => file.truncate(place),
            (1, Some(rest)) => rest.iter_mut().take(512).for_each(|byte| *byte = *value),
            (_, Some([byte, ..])) => *byte = *value,
            _ => {}
        }
    }
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in FILES.iter().zip(&files) {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let Some(ledger) = open(&folder).map(|log| log.ledger()) else { return };
    assert!((0..KEYS).all(|number| ledger.read().test(&format!("key{number}")) != Presence::No));
});
