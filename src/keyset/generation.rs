//! One filter, with what is known about how current it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;

use super::build::Built;
use super::history::History;
use super::{Lookup, Proof, Settings};
use crate::clock::{AtomicMoment, Moment, Time};
use crate::key::Match;
use crate::keyfilter::KeyFilter;
use crate::ledger::{Ledger, Scribe};
use crate::source::{ChangeCheck, Cursor};

const MAX_RETAINED: usize = 4;

pub(super) struct Generation {
    pub keys: Arc<KeyFilter>,
    retained: Vec<Retained>,
    pub scanned_at: Moment,
    /// By the calendar. For a saved filter, this was before the process began.
    pub scanned_on: SystemTime,
    origin: u64,
    /// The set's own `match`. A collation can make that of its filter looser.
    matching: Match,
    pub history: Option<History>,
    writes: Option<Writes>,
    /// Every key committed before this moment is in the filter.
    pub current_at: AtomicMoment,
    /// When the scan ended, or a barrier last reported a key.
    pub changed_at: AtomicMoment,
    /// All must agree. Without any, only the follower can run a barrier.
    change_checks: Vec<Arc<dyn ChangeCheck>>,
    /// No barrier can succeed until a new scan.
    pub lost: AtomicBool,
    /// The source has changed in ways that only probes have seen.
    pub is_probed: AtomicBool,
    /// The follower has been told that this loss costs forwards.
    pub missed: AtomicBool,
}

/// What a snapshot set knows beyond its export.
struct Writes {
    ledger: Arc<RwLock<Ledger>>,
    covered: Time,
    expires: Moment,
}

impl Writes {
    /// Under one lock, so that a write that closes meanwhile is seen in one state or the other.
    fn test(&self, key: &str) -> Test {
        let ledger = self.ledger.read();
        match (ledger.has_key(key), ledger.has_doubt_after(self.covered)) {
            (true, _) => Test::Maybe,
            (false, true) => Test::OpenWrite,
            (false, false) => Test::No,
        }
    }
}

/// Earlier exports, or a database file that was replaced while the service may have it open.
#[derive(Clone)]
struct Retained {
    /// This is `None` if it held keys that we never read.
    keys: Option<Arc<KeyFilter>>,
    since: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Ambiguous,
    Maybe,
    OpenWrite,
    No,
}

impl Generation {
    /// The new generation claims no more than its scan proves, until a barrier extends that.
    pub fn succeeding(
        old: Option<&Self>,
        built: Built,
        settings: &Settings,
        scribe: Option<&Scribe>,
    ) -> (Self, Box<dyn Cursor>) {
        let Built { keys, scan, started, started_on, history, .. } = built;
        let current_at = AtomicMoment::default();
        current_at.set(if scan.gapless && scribe.is_none() { started } else { Moment::NEVER });
        let changed_at = AtomicMoment::default();
        changed_at.set(Moment::now());
        let retained = match (&history, old) {
            (Some(history), _) => history
                .older
                .iter()
                .map(|older| Retained { keys: older.keys.clone(), since: started })
                .collect(),
            (None, Some(old)) => old.replaced_files(scan.origin, started, settings.rebuild_every),
            (None, None) => Vec::new(),
        };
        let writes = settings.snapshot.as_ref().zip(scribe).zip(history.as_ref()).map(
            |((snapshot, scribe), history)| Writes {
                ledger: scribe.ledger(),
                covered: history.covers,
                expires: Moment::now() + snapshot.max_age - Time::now().since(history.modified),
            },
        );
        let change_checks =
            [scan.cursor.change_check()].into_iter().chain(scribe.map(Scribe::change_check));
        let generation = Self {
            keys,
            retained,
            scanned_at: started,
            scanned_on: started_on,
            origin: scan.origin,
            matching: settings.matching,
            history,
            writes,
            current_at,
            changed_at,
            change_checks: change_checks.collect::<Option<_>>().unwrap_or_default(),
            lost: false.into(),
            is_probed: false.into(),
            missed: false.into(),
        };
        (generation, scan.cursor)
    }

    fn replaced_files(&self, origin: u64, now: Moment, retain_for: Duration) -> Vec<Retained> {
        let mut retained: Vec<_> =
            self.retained.iter().filter(|file| now < file.since + retain_for).cloned().collect();
        if origin != self.origin {
            let is_whole = self.change_checks.iter().all(|check| check.ended_unchanged());
            retained.truncate(MAX_RETAINED - 1);
            retained.push(Retained { keys: is_whole.then(|| self.keys.clone()), since: now });
        }
        retained
    }

    pub fn last_change(&self) -> Moment {
        self.changed_at.get()
    }

    fn filters(&self) -> impl Iterator<Item = &Arc<KeyFilter>> {
        [&self.keys].into_iter().chain(self.retained.iter().flat_map(|old| &old.keys))
    }

    /// A key that was written through the proxy may have any parent.
    pub fn may_have_parent(&self, parent: &str) -> bool {
        self.is_probed.load(Relaxed)
            || self.writes.is_some()
            || self.filters().any(|keys| keys.may_have_parent(parent))
    }

    pub fn test(&self, key: &str) -> Test {
        let mut tests = self.filters().map(|keys| {
            match keys.types().can_judge(key, keys.matching.min(self.matching)) {
                false => Test::Ambiguous,
                true if keys.may_contain(key) => Test::Maybe,
                true => Test::No,
            }
        });
        let test = tests.find(|test| *test != Test::No).unwrap_or(Test::No);
        match &self.writes {
            Some(writes) if test == Test::No => writes.test(key),
            _ => test,
        }
    }

    pub fn conclude(&self, test: Test, is_current: bool) -> Lookup {
        match test {
            Test::Ambiguous => Lookup::Ambiguous,
            Test::Maybe => Lookup::Maybe,
            Test::OpenWrite => Lookup::OpenWrite,
            Test::No if is_current && self.defect().is_none() => {
                Lookup::Missing(Proof { scanned_at: self.scanned_at, matching: self.keys.matching })
            }
            Test::No => Lookup::Stale,
        }
    }

    /// Why no barrier can make this generation's "no" safe.
    pub fn defect(&self) -> Option<&'static str> {
        match self.retained.iter().any(|old| old.keys.is_none()) {
            true if self.history.is_some() => Some(
                "a saved filter of earlier exports is missing; accept the export if it is complete",
            ),
            true => Some(
                "the file was replaced before its last keys were read, and the service may still have it open; \
                 misses are forwarded for one rebuild_every",
            ),
            false if self.writes.as_ref().is_some_and(|writes| Moment::now() > writes.expires) => {
                Some("the export is older than max_age")
            }
            false => None,
        }
    }

    pub fn is_current_after(&self, moment: Moment) -> bool {
        self.current_at.get() > moment
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// Whether the source is unchanged right now, if that can be seen at a glance.
    pub fn is_source_unchanged(&self) -> bool {
        let started = Moment::now();
        let unchanged = !self.is_lost()
            && !self.change_checks.is_empty()
            && self.change_checks.iter().all(|check| check.is_unchanged());
        if unchanged {
            self.current_at.advance(started);
        }
        unchanged
    }
}
