//! A count that many threads raise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn increment(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A clone is a reading: it does not follow the original.
impl Clone for Counter {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}
