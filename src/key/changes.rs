//! When each key last changed, in fixed memory. Keys that share a slot share their changes.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::RandomState;

use super::{FoldBuffer, Match};
use crate::clock::{AtomicMoment, Moment};

/// A service may deny a new key for this long, as when it reads a replica or has a cache of its own.
pub const SERVICE_LAG: Duration = Duration::from_secs(60);
const SLOTS: usize = if cfg!(all(test, feature = "model-check")) { 2 } else { 1 << 15 };

pub struct Changes {
    slots: Box<[AtomicMoment]>,
    hasher: RandomState,
}

impl Default for Changes {
    fn default() -> Self {
        Self {
            slots: (0..SLOTS).map(|_| AtomicMoment::default()).collect(),
            hasher: RandomState::default(),
        }
    }
}

impl Changes {
    pub fn note(&self, key: &str) {
        self.slot(key).advance(Moment::now());
    }

    /// No earlier than the last change to any spelling of the key.
    pub fn latest(&self, key: &str) -> Moment {
        self.slot(key).get()
    }

    /// Whether the service may not yet have known of the key's last change at that moment.
    pub fn is_recent(&self, key: &str, moment: Moment) -> bool {
        let latest = self.latest(key);
        latest != Moment::NEVER && moment <= latest + SERVICE_LAG
    }

    fn slot(&self, key: &str) -> &AtomicMoment {
        &self.slots
            [self.hasher.hash_one(Match::Loose.fold(key, &mut FoldBuffer::new())) as usize % SLOTS]
    }
}
