//! What the workers count.

use serde::Serialize;

use super::Proxy;
use crate::counter::{Counter, Histogram};
use crate::decide::Outcome;

/// Apart from its neighbours in memory, as each is written on every request.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct WorkerCounts {
    pub requests: Activity,
    pub connections: Activity,
    pub latency: [Histogram; Outcome::ALL.len()],
    pub connect_errors: Counter,
    pub timeouts: Counter,
    pub response_errors: Counter,
}

#[derive(Default)]
pub(super) struct Activity {
    pub begun: Counter,
    pub ended: Counter,
}

/// Ends one of an activity's items when it is dropped.
pub(super) struct Open<'a>(pub &'a Activity);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.ended.increment();
    }
}

impl Activity {
    pub fn open(&self) -> u64 {
        let ended = self.ended.get();
        self.begun.get().saturating_sub(ended)
    }
}

#[derive(Serialize)]
pub struct ProxyStatus {
    pub connections: u64,
    pub upstreams: UpstreamCounts,
    pub upstream_errors: std::collections::BTreeMap<&'static str, u64>,
    pub reloads: u64,
    pub failed_reloads: u64,
    #[serde(skip)]
    pub latency: [Histogram; Outcome::ALL.len()],
}

#[derive(Serialize)]
pub struct UpstreamCounts {
    pub total: usize,
    pub up: usize,
}

impl Proxy {
    pub(super) fn total(&self, read: fn(&WorkerCounts) -> u64) -> u64 {
        self.counts.iter().map(read).sum()
    }

    pub fn status(&self) -> ProxyStatus {
        let latency: [Histogram; _] = Default::default();
        self.counts
            .iter()
            .flat_map(|counts| latency.iter().zip(&counts.latency))
            .for_each(|(sum, part)| sum.add(part));
        let upstream_errors = [
            ("connect", self.total(|counts| counts.connect_errors.get())),
            ("timeout", self.total(|counts| counts.timeouts.get())),
            ("response", self.total(|counts| counts.response_errors.get())),
        ];
        ProxyStatus {
            connections: self.total(|counts| counts.connections.open()),
            upstreams: self.site().upstreams.counts(),
            upstream_errors: upstream_errors.into(),
            reloads: self.reloads.get(),
            failed_reloads: self.failed_reloads.get(),
            latency,
        }
    }
}
