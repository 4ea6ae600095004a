//! The entries of the journal, in memory.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::key::{FoldBuffer, Match, parents_of};
use crate::source::Presence;

/// Past either limit, further writes count as unknown, which takes one entry for many.
const MAX_ENTRIES: u64 = 1_000_000;
const MAX_KEY_BYTES: usize = 128 << 20;
/// What a key costs in memory beyond its text.
const BYTES_PER_KEY: usize = 64;
const MAX_DOUBTS: usize = 1000;

/// One write. A later entry with the same id replaces it, if its state is further on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriteEntry {
    pub id: i64,
    /// By the wall clock, which only matters to a replica that never saw the entry.
    pub time: Time,
    pub state: WriteState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteState {
    /// The described request is on its way, and may create any key.
    Open(String),
    /// The described request may have created any key.
    Unknown(String),
    /// The request can create no key but these.
    Known(Vec<String>),
}

impl WriteEntry {
    pub fn new(state: WriteState) -> Self {
        Self {
            id: getrandom::u64().expect("the system supplies random numbers").cast_signed(),
            time: Time::now(),
            state,
        }
    }

    /// A doubt that concerns this replica alone, about writes up to `time` that it cannot read any
    /// more. Its id marks it, and keeps it from being added twice.
    pub(super) fn local(time: Time, cause: &str) -> Self {
        Self { id: -time.0, time, state: WriteState::Unknown(cause.into()) }
    }

    pub(super) fn is_local(&self) -> bool {
        self.id == -self.time.0
    }

    /// Describes the request, if it may create any key.
    fn request(&self) -> Option<&str> {
        match &self.state {
            WriteState::Open(request) | WriteState::Unknown(request) => Some(request),
            WriteState::Known(_) => None,
        }
    }

    pub(super) fn rank(&self) -> u8 {
        match self.state {
            WriteState::Open(_) => 0,
            WriteState::Unknown(_) => 1,
            // A write that was dismissed while it was open may yet report its keys.
            WriteState::Known(ref keys) => 2 + u8::from(!keys.is_empty()),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// Folded loosely, whatever the set's `match`: a service may tidy a key before it stores it.
    keys: HashSet<Box<[u8]>>,
    parents: HashSet<Box<[u8]>>,
    key_bytes: usize,
    doubts: HashMap<i64, WriteEntry>,
    /// A local doubt up to this time is void, as the export has those keys.
    exported_until: Time,
    entries: u64,
}

/// A write that keeps the set from answering.
#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub request: String,
    pub is_open: bool,
}

fn folded(key: &str) -> Box<[u8]> {
    Match::Loose.fold(key, &mut FoldBuffer::new()).into()
}

impl Ledger {
    pub(super) fn new(exported_until: Time) -> Self {
        Self { exported_until, ..Self::default() }
    }

    pub fn test(&self, key: &str) -> Presence {
        let has_key = || self.keys.contains(Match::Loose.fold(key, &mut FoldBuffer::new()));
        match !self.keys.is_empty() && has_key() {
            true => Presence::Maybe,
            false if self.doubts.is_empty() => Presence::No,
            false => Presence::OpenWrite,
        }
    }

    pub fn has_parent(&self, parent: &str) -> bool {
        self.parents.contains(Match::Loose.fold(parent, &mut FoldBuffer::new()))
    }

    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn has_doubt(&self, id: i64) -> bool {
        self.doubts.contains_key(&id)
    }

    /// The latest comes first.
    pub fn doubts(&self) -> Vec<Doubt> {
        let mut entries: Vec<_> = self.doubts.values().collect();
        entries.sort_by_key(|entry| Reverse(entry.time));
        let doubt = |entry: &WriteEntry| {
            Some(Doubt { request: entry.request()?.into(), is_open: entry.rank() == 0 })
        };
        entries.into_iter().filter_map(doubt).collect()
    }

    pub fn is_full(&self) -> bool {
        self.entries >= MAX_ENTRIES
            || self.key_bytes >= MAX_KEY_BYTES
            || self.doubts.len() >= MAX_DOUBTS
    }

    /// Entries that declare the chosen doubts harmless.
    pub fn dismissals(&self, is_harmless: impl Fn(&str) -> bool) -> Vec<WriteEntry> {
        let chosen = self.doubts.values().filter(|entry| entry.request().is_some_and(&is_harmless));
        chosen.map(|entry| WriteEntry { state: WriteState::Known(Vec::new()), ..*entry }).collect()
    }

    pub(super) fn apply(&mut self, entries: &[WriteEntry]) {
        for entry in entries {
            self.entries += u64::from(self.doubts.remove(&entry.id).is_none());
            match &entry.state {
                WriteState::Known(keys) => keys.iter().for_each(|key| self.insert(key)),
                _ if entry.is_local() && entry.time <= self.exported_until => {}
                _ => drop(self.doubts.insert(entry.id, entry.clone())),
            }
        }
    }

    fn insert(&mut self, key: &str) {
        self.key_bytes += key.len() + BYTES_PER_KEY;
        self.keys.insert(folded(key));
        self.parents.extend(parents_of(key).map(folded));
    }
}
