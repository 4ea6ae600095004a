//! What the gate has done so far. One snapshot feeds `/status` and the metrics.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;

use super::{Gate, GuardedRoute};
use crate::absent::Progress;
use crate::counter::Counter;
use crate::decide::Reason;
use crate::keyset::SetStatus;
use crate::route::{Mode, Oddity};

const MAX_BLAMED_NAMES: usize = 32;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct RouteCounts {
    requests: [Counter; Reason::ALL.len()],
    pub audit_mismatches: Counter,
    headers: Mutex<Vec<Blame>>,
    params: Mutex<Vec<Blame>>,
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
    pub fn blame(&self, oddity: Oddity) {
        let (list, name) = match oddity {
            Oddity::Header(name) => (&self.headers, name),
            Oddity::Param(name) => (&self.params, name),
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

    fn by_reason(&self) -> BTreeMap<Reason, u64> {
        Reason::ALL.iter().map(|reason| (*reason, self.requests[*reason as usize].get())).collect()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub version: &'static str,
    pub sets: Vec<SetStatus>,
    pub routes: Vec<RouteStatus>,
    /// Requests that matched no route.
    pub unrouted: u64,
    /// Writes that were refused, because they could not be recorded.
    pub unrecorded: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteStatus {
    pub name: String,
    pub path: String,
    pub set: String,
    pub mode: Mode,
    pub requests: BTreeMap<Reason, u64>,
    pub audit_mismatches: u64,
    pub learning: Progress,
    pub unknown_headers: Vec<Blame>,
    pub unknown_params: Vec<Blame>,
}

impl Gate {
    pub fn status(&self) -> Status {
        Status {
            version: env!("CARGO_PKG_VERSION"),
            sets: self.sets.iter().map(|set| set.status()).collect(),
            routes: self.routes.iter().map(|guarded| guarded.status()).collect(),
            unrouted: self.unrouted.requests[Reason::NoRoute as usize].get(),
            unrecorded: self.unrouted.requests[Reason::Unrecorded as usize].get(),
        }
    }
}

impl GuardedRoute {
    fn status(&self) -> RouteStatus {
        let worst_first = |list: &Mutex<Vec<Blame>>| {
            let mut list = list.lock().clone();
            list.sort_by_key(|blame| Reverse(blame.forwards));
            list
        };
        let mut requests = self.counts.by_reason();
        requests.retain(|reason, _| !matches!(reason, Reason::NoRoute | Reason::Unrecorded));
        RouteStatus {
            name: self.route.name.clone(),
            path: self.route.pattern.to_string(),
            set: self.set.name().into(),
            mode: self.route.mode,
            requests,
            audit_mismatches: self.counts.audit_mismatches.get(),
            learning: self.learner.read().progress(),
            unknown_headers: worst_first(&self.counts.headers),
            unknown_params: worst_first(&self.counts.params),
        }
    }
}
