//! One filter, with what is known about how current it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::build::Built;
use super::{Lookup, Proof};
use crate::clock::{AtomicMoment, Moment};
use crate::keyfilter::KeyFilter;
use crate::source::{Cursor, Witness};

const MAX_RETAINED: usize = 4;

pub(super) struct Generation {
    pub keys: Arc<KeyFilter>,
    retained: Vec<Retained>,
    pub scanned_at: Moment,
    /// By the calendar. For a saved filter, this was before the process began.
    pub scanned_on: SystemTime,
    origin: u64,
    /// Every key committed before this moment is in the filter.
    pub current_at: AtomicMoment,
    witness: Option<Arc<dyn Witness>>,
    /// No barrier can succeed until a new scan.
    pub lost: AtomicBool,
    /// The follower has been told that this loss costs forwards.
    pub missed: AtomicBool,
}

/// A file that was replaced. A service may still have it open.
#[derive(Clone)]
struct Retained {
    /// Nothing, if it held keys that we never read.
    keys: Option<Arc<KeyFilter>>,
    since: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Ambiguous,
    Maybe,
    No,
}

impl Generation {
    /// The new generation claims no more than its scan proves, until a barrier extends that.
    pub fn succeeding(
        old: Option<&Self>,
        built: Built,
        retain_for: Duration,
    ) -> (Self, Box<dyn Cursor>) {
        let Built { keys, scan, started, started_on, .. } = built;
        let current_at = AtomicMoment::default();
        current_at.set(if scan.gapless { started } else { Moment::NEVER });
        let mut retained = Vec::new();
        if let Some(old) = old {
            retained.extend(
                old.retained.iter().filter(|file| started < file.since + retain_for).cloned(),
            );
            if scan.origin != old.origin {
                let is_whole = old.witness.as_ref().is_none_or(|witness| witness.ended_unchanged());
                retained.truncate(MAX_RETAINED - 1);
                retained
                    .push(Retained { keys: is_whole.then(|| old.keys.clone()), since: started });
            }
        }
        let generation = Self {
            keys: Arc::new(keys),
            retained,
            scanned_at: started,
            scanned_on: started_on,
            origin: scan.origin,
            current_at,
            witness: scan.cursor.witness(),
            lost: false.into(),
            missed: false.into(),
        };
        (generation, scan.cursor)
    }

    pub fn test(&self, key: &str) -> Test {
        let mut retained =
            self.retained.iter().flat_map(|old| &old.keys).map(|keys| test(keys, key));
        match test(&self.keys, key) {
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

fn test(keys: &KeyFilter, key: &str) -> Test {
    match keys.types().can_judge(key, keys.matching) {
        false => Test::Ambiguous,
        true if keys.may_contain(key) => Test::Maybe,
        true => Test::No,
    }
}
