//! What a set tells its operator.

use std::time::Duration;

use serde::Serialize;
use tracing::{info, warn};

use super::Shared;
use crate::clock::Time;
use crate::counter::{Counter, Histogram};
use crate::filter::Kind;
use crate::key::Match;
use crate::source::{Built, Method, Tracking};

/// How the filter's answers compared with the service's, for plain requests.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub negatives: Counter,
    pub false_positives: Counter,
    pub true_positives: Counter,
    #[serde(skip)]
    pub barrier_waits: Histogram,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    pub scans: u64,
    pub failed_scans: u64,
    pub last_scan_seconds: Option<f64>,
    /// Why the last scan failed, if it did.
    pub scan_error: Option<String>,
    /// Why the last barrier failed, if it did.
    pub stale_because: Option<String>,
    pub tracking: Option<Tracking>,
}

/// Each method logs only what is news, as a busy database repeats these events without end.
impl Health {
    pub(super) fn scan_succeeded(&mut self, set: &str, built: &Built, took: Duration) {
        let (keys, tracking) = (built.keys.filter.keys(), built.scan.cursor.tracking());
        if self.scan_error.take().is_some() || self.tracking.as_ref() != Some(&tracking) {
            let what = if built.is_resumed { "filter loaded" } else { "filter built" };
            info!(set, keys, ?took, following = ?tracking.method, "{what}");
            if let (Method::Rescan, Some(fix)) = (tracking.method, &tracking.advice) {
                warn!(set, fix, "while the database is written to, misses will be forwarded");
            }
            if let Some(fault) = &tracking.change_log_fault {
                warn!(set, fault, "the change log cannot be used");
            }
        }
        if built.is_resumed {
            self.tracking = Some(tracking);
            return;
        }
        self.scans += 1;
        self.last_scan_seconds = Some(took.as_secs_f64());
        self.tracking = Some(tracking);
    }

    pub(super) fn scan_failed(&mut self, set: &str, error: String) {
        if self.scan_error.as_ref() != Some(&error) {
            warn!(set, error, "scan failed");
        }
        self.failed_scans += 1;
        self.scan_error = Some(error);
    }

    pub(super) fn fell_behind(&mut self, set: &str, cause: String) {
        if self.stale_because.is_none() {
            warn!(set, cause, "forwarding misses");
        }
        self.stale_because = Some(cause);
    }

    pub(super) fn caught_up(&mut self) {
        self.stale_because = None;
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SetState {
    /// There is no filter yet, so everything is forwarded.
    Loading,
    Current,
    /// The filter may be behind the source, so misses are forwarded.
    Stale,
}

#[derive(Clone, Debug, Serialize)]
pub struct SetStatus {
    pub name: String,
    pub source: String,
    #[serde(rename = "match")]
    pub matching: Match,
    pub state: SetState,
    #[serde(flatten)]
    pub health: Health,
    #[serde(flatten)]
    pub tally: Tally,
    /// How long it takes to ask the source whether it has changed.
    pub barrier_seconds: f64,
    pub target_false_positive_ratio: f64,
    pub filter: Option<FilterStatus>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FilterStatus {
    pub kind: Kind,
    pub age_seconds: f64,
    pub scanned_timestamp_seconds: f64,
    pub keys: u64,
    pub capacity_keys: u64,
    pub size_bytes: u64,
    pub recommended_capacity_keys: u64,
    pub recommended_size_bytes: u64,
    pub fill_ratio: f64,
    pub saturation_ratio: f64,
    pub estimated_false_positive_ratio: f64,
}

impl SetStatus {
    pub(super) fn of(shared: &Shared) -> Self {
        let (settings, health) = (&shared.settings, shared.health.lock().clone());
        let generation = shared.current.load_full();
        let matching =
            generation.as_ref().map_or(settings.sizing.matching, |current| current.keys.matching);
        let filter = generation.map(|generation| {
            let filter = &generation.keys.filter;
            let (layout, keys, occupancy) = (filter.layout(), filter.keys(), filter.occupancy());
            let recommended = settings.sizing.ideal_layout(keys);
            FilterStatus {
                kind: layout.kind,
                age_seconds: generation.scanned_on.elapsed().unwrap_or_default().as_secs_f64(),
                scanned_timestamp_seconds: Time::from(generation.scanned_on).0 as f64 / 1000.0,
                keys,
                capacity_keys: layout.capacity,
                size_bytes: layout.size_bytes(),
                recommended_capacity_keys: recommended.capacity,
                recommended_size_bytes: recommended.size_bytes(),
                fill_ratio: occupancy.fill_ratio,
                saturation_ratio: keys as f64 / layout.capacity as f64,
                estimated_false_positive_ratio: occupancy.false_positive_ratio,
            }
        });
        Self {
            name: settings.name.clone(),
            source: shared.source.describe(),
            matching,
            state: match (&filter, &health.stale_because) {
                (None, _) => SetState::Loading,
                (Some(_), None) => SetState::Current,
                (Some(_), _) => SetState::Stale,
            },
            health,
            tally: shared.tally.clone(),
            barrier_seconds: shared.usual_barrier.get().as_secs_f64(),
            target_false_positive_ratio: settings.sizing.false_positive_rate,
            filter,
        }
    }
}
