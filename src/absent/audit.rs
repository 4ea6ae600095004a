//! Chooses the answerable misses that go to the service anyway: routine audits, and retries.
//!
//! Threads race here without a lock. The worst result is one forward more or fewer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::case::combine;
use crate::clock::{AtomicMoment, Moment};

const AUDIT_ONE_IN: u64 = 100;
const MIN_AUDIT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_AUDIT_INTERVAL: Duration = Duration::from_secs(60);
/// Twenty retries a second are asked.
const RETRY_COST: Duration = Duration::from_millis(50);
/// Each denial of a key lets its retry draw this much further on the coming budget.
const CREDIT_PER_DENIAL: Duration = Duration::from_secs(30);
const DENIED_KEYS: usize = 1 << 16;
const COUNT_MASK: u32 = 7;
/// The service is taken to have had an outage if it denied this many stored keys in a row.
const OUTAGE_DENIALS: u32 = 10;

pub(super) struct Auditor {
    audited_at: AtomicMoment,
    /// Runs ahead of the clock by the retries that have not been paid off.
    retry_debt: AtomicMoment,
    /// Each slot holds bits of a denied key's hash, and its count of denials in the low three.
    denied: Box<[AtomicU32]>,
    stored_keys_denied: AtomicU32,
    /// What the service said before this moment may have been an outage's answer.
    pub recovered_at: AtomicMoment,
}

impl Auditor {
    pub fn new() -> Self {
        let (audited_at, retry_debt, stored_keys_denied, recovered_at) = Default::default();
        let denied = (0..DENIED_KEYS).map(|_| AtomicU32::new(0)).collect();
        Self { audited_at, retry_debt, denied, stored_keys_denied, recovered_at }
    }

    pub fn takes_audit(&self, key_hash: u64, now: Moment) -> bool {
        let waited = now.since(self.audited_at.get());
        // Mixing in the time keeps a small pool of keys from never being drawn.
        let is_drawn =
            || combine(key_hash, now.periods(MIN_AUDIT_INTERVAL)).is_multiple_of(AUDIT_ONE_IN);
        let is_due = waited >= MAX_AUDIT_INTERVAL || waited >= MIN_AUDIT_INTERVAL && is_drawn();
        if is_due {
            self.audited_at.set(now);
        }
        is_due
    }

    fn slot(&self, key_hash: u64) -> (&AtomicU32, u32) {
        (&self.denied[key_hash as usize % DENIED_KEYS], (key_hash >> 32) as u32 & !COUNT_MASK)
    }

    pub fn denials(&self, key_hash: u64) -> u32 {
        let (slot, tag) = self.slot(key_hash);
        Some(slot.load(Relaxed))
            .filter(|seen| seen & !COUNT_MASK == tag)
            .map_or(0, |seen| seen & COUNT_MASK)
    }

    pub fn count_denial(&self, key_hash: u64) {
        let (slot, tag) = self.slot(key_hash);
        slot.store(tag | (self.denials(key_hash) + 1).min(COUNT_MASK), Relaxed);
    }

    pub fn can_afford_retry(&self, denials: u32, now: Moment) -> bool {
        self.retry_debt.get() < now + CREDIT_PER_DENIAL * denials
    }

    pub fn pay_for_retry(&self, now: Moment) {
        self.retry_debt.set(self.retry_debt.get().max(now) + RETRY_COST);
    }

    pub fn note_stored_key(&self, was_found: bool, now: Moment) {
        match (was_found, self.stored_keys_denied.load(Relaxed)) {
            (true, 0) => {}
            (true, denied) => {
                self.stored_keys_denied.store(0, Relaxed);
                if denied >= OUTAGE_DENIALS {
                    self.recovered_at.advance(now);
                }
            }
            (false, denied) => self.stored_keys_denied.store(denied.saturating_add(1), Relaxed),
        }
    }

    /// The index and content of each slot in use.
    pub fn denied_keys(&self) -> Vec<(u16, u32)> {
        let slots = (0..=u16::MAX).zip(self.denied.iter().map(|slot| slot.load(Relaxed)));
        slots.filter(|(_, content)| *content != 0).collect()
    }

    pub fn restore_denied_keys(&self, slots: &[(u16, u32)]) {
        slots
            .iter()
            .for_each(|(index, content)| self.denied[usize::from(*index)].store(*content, Relaxed));
    }
}
