//! A route's requests by reason, and the names that cost it the most forwards.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;

use crate::counter::Counter;
use crate::decide::{Facts, Reason};
use crate::route::Oddity;

const MAX_BLAMED_NAMES: usize = 32;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub struct RouteCounts {
    requests: [Counter; Reason::ALL.len()],
    pub audit_mismatches: Counter,
    pub headers: Mutex<Vec<Blame>>,
    pub params: Mutex<Vec<Blame>>,
}

/// A header's or parameter's name, and about how many forwards it has caused.
#[derive(Clone, Debug, Serialize)]
pub struct Blame {
    pub name: String,
    pub forwards: u64,
}

impl RouteCounts {
    pub fn count(&self, reason: Reason) {
        self.requests[reason as usize].increment();
    }

    /// A newcomer to a full list wears all counts down by one, so only frequent names stay.
    pub fn blame(&self, facts: Facts) {
        let (list, name) = match facts {
            Facts::Odd(Oddity::Header(name)) => (&self.headers, name),
            Facts::Odd(Oddity::Param(name)) => (&self.params, name),
            _ => return,
        };
        let Some(mut list) = list.try_lock().filter(|_| name.len() <= MAX_NAME_BYTES) else {
            return;
        };
        if let Some(known) = list.iter_mut().find(|known| known.name.eq_ignore_ascii_case(name)) {
            known.forwards += 1;
        } else if list.len() < MAX_BLAMED_NAMES {
            list.push(Blame { name: name.into(), forwards: 1 });
        } else {
            list.iter_mut().for_each(|known| known.forwards -= 1);
            list.retain(|known| known.forwards > 0);
        }
    }

    pub fn by_reason(&self, routed: bool) -> BTreeMap<Reason, u64> {
        let reasons = Reason::ALL.iter().filter(|reason| reason.is_routed() == routed);
        reasons.map(|reason| (*reason, self.requests[*reason as usize].get())).collect()
    }
}
