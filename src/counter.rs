//! Counts that many threads raise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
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

/// The upper bounds of a [`Histogram`]'s buckets.
pub const BUCKET_MICROSECONDS: [u64; 18] = [
    10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000, 30_000_000,
];

/// Counts durations, with two additions and no lock.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// Not cumulative. The last is for what is longer than every bound.
    pub buckets: [Counter; BUCKET_MICROSECONDS.len() + 1],
    pub nanoseconds: Counter,
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let nanoseconds = duration.as_nanos() as u64;
        self.buckets
            [BUCKET_MICROSECONDS.iter().take_while(|bound| **bound * 1000 < nanoseconds).count()]
        .increment();
        self.nanoseconds.add(nanoseconds);
    }

    pub fn add(&self, other: &Self) {
        self.buckets.iter().zip(&other.buckets).for_each(|(own, other)| own.add(other.get()));
        self.nanoseconds.add(other.nanoseconds.get());
    }
}
