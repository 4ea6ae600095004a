//! When each key last changed, in fixed memory. Keys that share a slot share their changes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::{FoldBuffer, Match};
use crate::clock::{AtomicMoment, Moment};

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

    fn slot(&self, key: &str) -> &AtomicMoment {
        &self.slots
            [self.hasher.hash_one(Match::Loose.fold(key, &mut FoldBuffer::new())) as usize % SLOTS]
    }
}
