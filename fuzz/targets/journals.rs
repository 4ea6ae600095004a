//! However a killed process's journal is damaged, it is refused, or has every key, or admits doubt.
//!
//! Each four bytes of input are one damage: what to do to which file, where, and with what.
#![no_main]

use std::sync::LazyLock;

use bloomgate::clock::Time;
use bloomgate::ledger::{Entry, Scribe, State};

const FILES: [&str; 3] = ["set.journal", "set.journal-wal", "set.journal-mark"];
const KEYS: i64 = 120;

/// Most entries are in the database, and the latest in its WAL.
static ORIGINAL: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let open = || Scribe::open(folder.path().join(FILES[0]), false, None, "set").unwrap();
    let entry = |id| Entry { id, time: Time(id), state: State::Known(vec![format!("key{id}")]) };
    open().exchange(&(1..KEYS - 1).map(entry).collect::<Vec<_>>()).unwrap();
    rusqlite::Connection::open(folder.path().join(FILES[0]))
        .unwrap()
        .execute_batch("VACUUM; PRAGMA wal_checkpoint(truncate)")
        .unwrap();
    let mut scribe = open();
    (KEYS - 1..=KEYS).for_each(|id| drop(scribe.exchange(&[entry(id)]).unwrap()));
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
    let Ok(scribe) = Scribe::open(folder.path().join(FILES[0]), true, None, "set") else { return };
    let ledger = scribe.ledger();
    let ledger = ledger.read();
    assert!(
        ledger.has_doubt_after(Time(0)) || (1..=KEYS).all(|id| ledger.has_key(&format!("key{id}")))
    );
});
