//! One filter, with what is known about how current it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Lookup, Proof};
use crate::clock::{AtomicMoment, Moment};
use crate::filter::{Filter, KeyHash};
use crate::key::{FoldBuffer, KeyTypes, Match};
use crate::source::{StoredKey, Witness};

pub(super) struct Generation {
    pub keys: Arc<Keys>,
    pub retained: Vec<Retained>,
    pub scanned_at: Moment,
    /// Every key committed before this moment is in the filter.
    pub current_at: AtomicMoment,
    pub witness: Option<Arc<dyn Witness>>,
    /// No barrier can succeed until a new scan.
    pub lost: AtomicBool,
    /// The follower has been told that this loss costs forwards.
    pub missed: AtomicBool,
}

/// A file that was replaced. A service may still have it open.
#[derive(Clone)]
pub(super) struct Retained {
    /// Nothing, if it held keys that we never read.
    pub keys: Option<Arc<Keys>>,
    pub since: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Ambiguous,
    Maybe,
    No,
}

impl Generation {
    pub fn test(&self, key: &str) -> Test {
        let mut retained =
            self.retained.iter().flat_map(|old| &old.keys).map(|keys| keys.test(key));
        match self.keys.test(key) {
            Test::No => retained.find(|test| *test != Test::No).unwrap_or(Test::No),
            test => test,
        }
    }

    pub fn conclude(&self, test: Test, is_current: bool) -> Lookup {
        match test {
            Test::Ambiguous => Lookup::Ambiguous,
            Test::Maybe => Lookup::Maybe,
            Test::No if is_current && self.knows_replaced_files() => {
                Lookup::Missing(Proof { scanned_at: self.scanned_at })
            }
            Test::No => Lookup::Stale,
        }
    }

    pub fn knows_replaced_files(&self) -> bool {
        self.retained.iter().all(|old| old.keys.is_some())
    }

    pub fn is_current_after(&self, moment: Moment) -> bool {
        self.current_at.get() > moment
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// Whether the source is unchanged right now, if that can be seen at a glance.
    pub fn ask_witness(&self) -> bool {
        let Some(witness) = self.witness.as_ref().filter(|_| !self.is_lost()) else { return false };
        let started = Moment::now();
        let unchanged = witness.is_unchanged();
        if unchanged {
            self.current_at.advance(started);
        }
        unchanged
    }
}

/// A filter of folded keys.
pub(super) struct Keys {
    pub filter: Filter,
    matching: Match,
    has_numbers: AtomicBool,
    has_text: AtomicBool,
}

impl Keys {
    pub fn new(filter: Filter, matching: Match) -> Self {
        Self { filter, matching, has_numbers: false.into(), has_text: false.into() }
    }

    pub fn expect_numbers(&self) {
        self.has_numbers.store(true, Relaxed);
    }

    /// Notes the type of a stored key, and returns the hash under which the filter holds it.
    pub fn admit(&self, key: StoredKey) -> KeyHash {
        let (seen, text) = match key {
            StoredKey::Text(text) => (&self.has_text, text),
            StoredKey::Number(text) => (&self.has_numbers, text),
        };
        if !seen.load(Relaxed) {
            seen.store(true, Relaxed);
        }
        self.hash(text)
    }

    fn hash(&self, key: &str) -> KeyHash {
        self.filter.hash(self.matching.fold(key, &mut FoldBuffer::new()))
    }

    fn test(&self, key: &str) -> Test {
        let types =
            KeyTypes { numbers: self.has_numbers.load(Relaxed), text: self.has_text.load(Relaxed) };
        match types.can_judge(key, self.matching) {
            false => Test::Ambiguous,
            true if self.filter.may_contain(self.hash(key)) => Test::Maybe,
            true => Test::No,
        }
    }
}
