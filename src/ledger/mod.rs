//! The writes that passed through the proxy since a snapshot set's export.
//!
//! Each is an [`Entry`]. Entries go to the [`Journal`], and to other replicas through Redis; what
//! is read back from the journal makes up the [`Ledger`] that requests consult.

mod journal;
mod scribe;
mod stream;

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::key::{FoldBuffer, Match};
pub use journal::Journal;
pub use scribe::Scribe;
pub use stream::Redis;

/// Past either limit, further writes count as unknown, which takes one entry for many.
const MAX_ENTRIES: u64 = 1_000_000;
const MAX_KEY_BYTES: usize = 128 << 20;
/// What a key costs in memory beyond its text.
const BYTES_PER_KEY: usize = 64;
const MAX_DOUBTS: usize = 1000;

/// One write. A later entry with the same id replaces it, if its state is further on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: i64,
    /// An export that covers this time has the write's keys.
    pub time: Time,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The described request is on its way, and may create any key.
    Open(String),
    /// The described request may have created any key.
    Unknown(String),
    /// The request can create no key but these.
    Known(Vec<String>),
}

impl Entry {
    pub fn new(time: Time, state: State) -> Self {
        Self {
            id: getrandom::u64().expect("the system supplies random numbers").cast_signed(),
            time,
            state,
        }
    }

    /// A doubt that concerns this replica alone. Its id marks it, and keeps it from being added twice.
    fn local(time: Time, cause: &str) -> Self {
        Self { id: -time.0, time, state: State::Unknown(cause.into()) }
    }

    fn is_local(&self) -> bool {
        self.id == -self.time.0
    }

    fn rank(&self) -> u8 {
        match self.state {
            State::Open(_) => 0,
            State::Unknown(_) => 1,
            // A write that was dismissed while it was open may yet report its keys.
            State::Known(ref keys) => 2 + u8::from(!keys.is_empty()),
        }
    }
}

/// The entries in memory.
#[derive(Default)]
pub struct Ledger {
    /// Folded loosely, whatever the set's `match`: a service may tidy a key before it stores it.
    keys: HashMap<Box<[u8]>, Time>,
    key_bytes: usize,
    doubts: HashMap<i64, Entry>,
    latest_doubt: Option<Time>,
    entries: u64,
}

/// A write that keeps the set from answering.
#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub request: String,
    pub is_open: bool,
}

impl Ledger {
    pub fn has_key(&self, key: &str) -> bool {
        !self.keys.is_empty()
            && self.keys.contains_key(Match::Loose.fold(key, &mut FoldBuffer::new()))
    }

    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn has_doubt_after(&self, covered: Time) -> bool {
        self.latest_doubt >= Some(covered)
    }

    /// The latest first.
    pub fn doubts_after(&self, covered: Time) -> Vec<Doubt> {
        let mut entries: Vec<_> =
            self.doubts.values().filter(|entry| entry.time >= covered).collect();
        entries.sort_by_key(|entry| Reverse(entry.time));
        let doubts = entries.iter().filter_map(|entry| match &entry.state {
            State::Open(request) | State::Unknown(request) => {
                Some(Doubt { request: request.clone(), is_open: entry.rank() == 0 })
            }
            State::Known(_) => None,
        });
        doubts.collect()
    }

    /// Whether an entry already says that such a request may create any key up to `time`.
    pub fn already_doubts(&self, request: &str, time: Time) -> bool {
        self.doubts.values().any(|entry| {
            entry.time >= time && matches!(&entry.state, State::Unknown(own) if own == request)
        })
    }

    pub fn is_full(&self) -> bool {
        self.entries >= MAX_ENTRIES
            || self.key_bytes >= MAX_KEY_BYTES
            || self.doubts.len() >= MAX_DOUBTS
    }

    /// Entries that declare the chosen doubts harmless.
    pub fn dismissals(&self, is_harmless: impl Fn(&str) -> bool) -> Vec<Entry> {
        let chosen = self.doubts.values().filter(|entry| matches!(&entry.state, State::Open(request) | State::Unknown(request) if is_harmless(request)));
        chosen
            .map(|entry| Entry { id: entry.id, time: entry.time, state: State::Known(Vec::new()) })
            .collect()
    }

    fn apply(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.entries += u64::from(self.doubts.remove(&entry.id).is_none());
            let State::Known(keys) = &entry.state else {
                self.doubts.insert(entry.id, entry);
                continue;
            };
            for key in keys {
                let folded: Box<[u8]> = Match::Loose.fold(key, &mut FoldBuffer::new()).into();
                self.key_bytes += folded.len() + BYTES_PER_KEY;
                let time = self.keys.entry(folded).or_default();
                *time = entry.time.max(*time);
            }
        }
        self.latest_doubt = self.doubts.values().map(|entry| entry.time).max();
    }

    fn forget_before(&mut self, time: Time, entries_left: u64) {
        self.keys.retain(|_, written| *written >= time);
        self.doubts.retain(|_, entry| entry.time >= time);
        (self.entries, self.key_bytes) =
            (entries_left, self.keys.keys().map(|key| key.len() + BYTES_PER_KEY).sum());
        self.apply(Vec::new());
    }
}
