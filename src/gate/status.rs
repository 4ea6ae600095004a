//! What the gate has done so far. One snapshot feeds `/status` and the metrics.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Advice, Gate, GuardedRoute};
use crate::absent::Progress;
use crate::cache::CacheStatus;
use crate::clock::Moment;
use crate::decide::Reason;
use crate::keyset::{KeySet, SetState, SetStatus};
use crate::route::Mode;
use crate::source::export::{Export, ExportStatus};
use crate::traffic::MostMissed;

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub version: &'static str,
    pub sets: Vec<SetReport>,
    pub routes: Vec<RouteStatus>,
    /// Requests that belong to no route.
    pub unrouted: BTreeMap<Reason, u64>,
    pub reasons: BTreeMap<Reason, &'static str>,
    pub cache: CacheStatus,
    pub first_time_visitors: u64,
    pub most_missed: Option<MostMissed>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SetReport {
    #[serde(flatten)]
    pub set: SetStatus,
    pub export: Option<ExportStatus>,
}

impl SetReport {
    fn of(set: &KeySet) -> Self {
        let (export, mut set) = (set.source().as_export().and_then(Export::status), set.status());
        if export.as_ref().is_some_and(|export| !export.unsettled_writes.is_empty()) {
            set.state = SetState::Stale;
        }
        Self { set, export }
    }
}

impl Status {
    /// Takes out whatever clients sent.
    pub fn hide_keys(&mut self) {
        self.most_missed = None;
        self.routes
            .iter_mut()
            .flat_map(|route| &mut route.causes)
            .for_each(|advice| advice.name = None);
        for write in self
            .sets
            .iter_mut()
            .flat_map(|set| &mut set.export)
            .flat_map(|export| &mut export.unsettled_writes)
        {
            (write.request, write.advice) = ("(shown with the admin token)".into(), None);
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RouteState {
    Learning,
    Answering,
    Observing,
    Trial,
    Suspended,
    Paused,
    /// The route has no set.
    Caching,
}

#[derive(Clone, Debug, Serialize)]
pub struct RouteStatus {
    pub name: String,
    pub path: String,
    pub set: Option<String>,
    pub state: RouteState,
    pub mode: Mode,
    pub requests: BTreeMap<Reason, u64>,
    pub audit_mismatches: u64,
    pub learning: Progress,
    /// Of about the last 2,000 misses.
    pub spared_share: Option<f64>,
    /// Why misses are forwarded, if under 90% are spared.
    pub causes: Vec<Advice>,
}

impl Gate {
    pub fn status(&self) -> Status {
        Status {
            version: env!("CARGO_PKG_VERSION"),
            sets: self.sets.iter().map(|set| SetReport::of(set)).collect(),
            routes: self.routes.iter().map(|guarded| guarded.status()).collect(),
            unrouted: self.unrouted.by_reason(false),
            reasons: Reason::ALL.iter().map(|reason| (*reason, reason.meaning())).collect(),
            cache: self.cache.status(),
            first_time_visitors: self.traffic.first_time_visitors.get(),
            most_missed: Some(self.traffic.most_missed()),
        }
    }
}

impl GuardedRoute {
    fn status(&self) -> RouteStatus {
        let learning = self.learner.read().progress(Moment::now());
        let recent = self.counts.recent_misses();
        let state = match learning {
            _ if self.is_paused() => RouteState::Paused,
            _ if self.set.is_none() => RouteState::Caching,
            Progress { suspended_for_misses: Some(_), .. } => RouteState::Suspended,
            _ if self.route.mode == Mode::Observe => RouteState::Observing,
            Progress { trial_needs: Some(_), .. } => RouteState::Trial,
            Progress { confirmed_classes: 0, .. } => RouteState::Learning,
            _ => RouteState::Answering,
        };
        RouteStatus {
            name: self.route.name.clone(),
            path: self.route.pattern.to_string(),
            set: self.set.as_ref().map(|set| set.name().into()),
            state,
            mode: self.route.mode,
            requests: self.counts.by_reason(true),
            audit_mismatches: self.counts.audit_mismatches.get(),
            learning,
            spared_share: recent.spared_share(),
            causes: recent.advice(),
        }
    }
}
