//! Chooses the few answerable misses that go to the service anyway, to keep us honest.
//!
//! Threads race here without a lock. The worst result is one audit more or fewer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::{AtomicMoment, Moment};

/// Each class in use, and each hot key, is checked this often.
const INTERVAL: Duration = Duration::from_secs(60);
const SAMPLE_ONE_IN: u64 = 250;
const SAMPLE_SPACING: Duration = Duration::from_secs(1);
/// A key that is asked for again and again is the likeliest to exist after all.
const HOT_REPEATS: u32 = 3;
const HOT_SPACING: Duration = Duration::from_millis(500);
const HOT_BURST: Duration = Duration::from_secs(4);
const RECENT_KEYS: usize = 4096;
const COUNT_MASK: u32 = 3;

pub(super) struct Auditor {
    next_sample: AtomicMoment,
    /// Runs ahead of the clock by the hot audits that have not been paid off.
    hot_debt: AtomicMoment,
    /// Each slot holds bits of a recent key's hash, and its count of misses in the low two.
    recent: Box<[AtomicU32]>,
}

impl Auditor {
    pub fn new() -> Self {
        Self {
            next_sample: AtomicMoment::default(),
            hot_debt: AtomicMoment::default(),
            recent: (0..RECENT_KEYS).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    pub fn is_due(&self, key_hash: u64, class_checked_at: &AtomicMoment, now: Moment) -> bool {
        // Mixing in the interval makes every key a new one when the next begins.
        let hash = key_hash ^ now.periods(INTERVAL).wrapping_mul(0x2545_f491_4f6c_dd1d);
        let due = self.turned_hot(hash, now)
            || now.since(class_checked_at.get()) > INTERVAL
            || self.is_sampled(hash, now);
        if due {
            class_checked_at.set(now);
        }
        due
    }

    fn is_sampled(&self, hash: u64, now: Moment) -> bool {
        let sampled = hash.is_multiple_of(SAMPLE_ONE_IN) && now >= self.next_sample.get();
        if sampled {
            self.next_sample.set(now + SAMPLE_SPACING);
        }
        sampled
    }

    fn turned_hot(&self, hash: u64, now: Moment) -> bool {
        let slot = &self.recent[hash as usize % RECENT_KEYS];
        let tag = (hash >> 32) as u32 & !COUNT_MASK;
        let seen = slot.load(Relaxed);
        let count = if seen & !COUNT_MASK == tag { (seen & COUNT_MASK) + 1 } else { 1 };
        let hot = count == HOT_REPEATS && self.afford_hot_audit(now);
        if hot || count < HOT_REPEATS {
            slot.store(tag | count, Relaxed);
        }
        hot
    }

    fn afford_hot_audit(&self, now: Moment) -> bool {
        let debt = self.hot_debt.get().max(now);
        let affordable = debt < now + HOT_BURST;
        if affordable {
            self.hot_debt.set(debt + HOT_SPACING);
        }
        affordable
    }
}
