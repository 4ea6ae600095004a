//! A route's requests by reason, and the causes of its recent forwards.

use std::collections::BTreeMap;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::causes::RecentMisses;
use crate::counter::Counter;
use crate::decide::Reason;

#[derive(Default)]
pub struct RouteCounts {
    requests: [Counter; Reason::ALL.len()],
    pub audit_mismatches: Counter,
    recent_misses: Mutex<RecentMisses>,
}

impl RouteCounts {
    pub fn count(&self, reason: Reason) {
        self.requests[reason as usize].increment();
    }

    pub(super) fn recent_misses(&self) -> MappedMutexGuard<'_, RecentMisses> {
        let spared = self.requests[Reason::Missing as usize].get();
        MutexGuard::map(self.recent_misses.lock(), |recent| recent.catch_up(spared))
    }

    pub fn by_reason(&self, routed: bool) -> BTreeMap<Reason, u64> {
        let reasons = Reason::ALL.iter().filter(|reason| reason.is_routed() == routed);
        reasons.map(|reason| (*reason, self.requests[*reason as usize].get())).collect()
    }
}
