//! One filter, with what is known about how current it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::{Lookup, Proof, Settings};
use crate::clock::{AtomicMoment, Moment};
use crate::key::{Marks, Match};
use crate::keyfilter::KeyFilter;
use crate::source::{Built, ChangeCheck, Cursor, Presence, Supplement};

const MAX_RETAINED: usize = 4;

pub(super) struct Generation {
    pub keys: Arc<KeyFilter>,
    retained: Vec<ReplacedFile>,
    pub scanned_at: Moment,
    /// By the calendar. For a saved filter, this was before the process began.
    pub scanned_on: SystemTime,
    origin: u64,
    /// The set's own `match`. A collation can make that of its filter looser.
    pub matching: Match,
    supplement: Option<Box<dyn Supplement>>,
    /// Every key committed before this moment is in the filter.
    pub current_at: AtomicMoment,
    /// When the scan ended, or a barrier last reported a key.
    pub changed_at: AtomicMoment,
    /// Without it, only the follower can run a barrier.
    change_check: Option<Arc<dyn ChangeCheck>>,
    /// No barrier can succeed until a new scan.
    pub lost: AtomicBool,
    pub may_be_probed: bool,
    /// The source has changed in ways that only probes have seen.
    pub is_probed: AtomicBool,
    /// A probe cannot tell whether a new parent holds keys.
    hides_parents: bool,
    /// The follower has been told that this loss costs forwards.
    pub missed: AtomicBool,
}

/// A database file that was replaced, while the service may still have it open.
#[derive(Clone)]
struct ReplacedFile {
    /// This is `None` if it held keys that we never read.
    keys: Option<Arc<KeyFilter>>,
    since: Moment,
}

impl Generation {
    /// The new generation claims no more than its scan proves, until a barrier extends that.
    pub fn succeeding(
        old: Option<&Self>,
        built: Built,
        settings: &Settings,
    ) -> (Self, Box<dyn Cursor>) {
        let Built { keys, scan, started, started_on, .. } = built;
        let current_at = AtomicMoment::default();
        current_at.set(if scan.gapless { started } else { Moment::NEVER });
        let changed_at = AtomicMoment::default();
        changed_at.set(Moment::now());
        let retained =
            old.map(|old| old.replaced_files(scan.origin, started, settings.rebuild_every));
        let generation = Self {
            keys,
            retained: retained.unwrap_or_default(),
            scanned_at: started,
            scanned_on: started_on,
            origin: scan.origin,
            matching: settings.sizing.matching,
            supplement: scan.supplement,
            current_at,
            changed_at,
            change_check: scan.cursor.change_check(),
            lost: false.into(),
            may_be_probed: scan.may_be_probed,
            is_probed: false.into(),
            hides_parents: scan.hides_parents,
            missed: false.into(),
        };
        (generation, scan.cursor)
    }

    fn replaced_files(&self, origin: u64, now: Moment, retain_for: Duration) -> Vec<ReplacedFile> {
        let mut retained: Vec<_> =
            self.retained.iter().filter(|file| now < file.since + retain_for).cloned().collect();
        if origin != self.origin {
            let is_whole = self.change_check.iter().all(|check| check.ended_unchanged());
            retained.truncate(MAX_RETAINED - 1);
            retained.push(ReplacedFile { keys: is_whole.then(|| self.keys.clone()), since: now });
        }
        retained
    }

    pub fn last_change(&self) -> Moment {
        self.changed_at.get()
    }

    fn filters(&self) -> impl Iterator<Item = &Arc<KeyFilter>> {
        [&self.keys].into_iter().chain(self.retained.iter().flat_map(|old| &old.keys))
    }

    pub fn has_marks(&self, marks: Marks) -> bool {
        self.keys.marks().contains(marks)
    }

    pub fn may_have_parent(&self, parent: &str) -> bool {
        self.hides_parents && self.is_probed.load(Relaxed)
            || self.filters().any(|keys| keys.may_have_parent(parent))
            || self.supplement.as_ref().is_some_and(|more| more.may_have_parent(parent))
    }

    pub fn test(&self, key: &str) -> Presence {
        match (Presence::in_filters(self.filters(), key, self.matching), &self.supplement) {
            (Presence::No, Some(supplement)) => supplement.test(key),
            (presence, _) => presence,
        }
    }

    pub fn conclude(&self, test: Presence, is_current: bool) -> Lookup {
        match test {
            Presence::Ambiguous => Lookup::Ambiguous,
            Presence::Maybe => Lookup::Maybe,
            Presence::OpenWrite => Lookup::OpenWrite,
            Presence::No if is_current && self.defect().is_none() => {
                Lookup::Missing(Proof { subject: Default::default(), scanned_at: self.scanned_at })
            }
            Presence::No => Lookup::Stale,
        }
    }

    /// Why no barrier can make this generation's "no" safe.
    pub fn defect(&self) -> Option<&'static str> {
        self.retained.iter().any(|old| old.keys.is_none()).then_some(
            "the file was replaced before its last keys were read, and the service may still have it open; \
             misses are forwarded for one rebuild_every",
        )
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
        let unchanged =
            !self.is_lost() && self.change_check.as_ref().is_some_and(|check| check.is_unchanged());
        if unchanged {
            self.current_at.advance(started);
        }
        unchanged
    }
}
