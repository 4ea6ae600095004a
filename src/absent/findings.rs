//! The keys that the service has and the set lacks, and whether the route may answer despite them.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::filter::Seeds;

const MAX_EXCEPTIONS: usize = 16_384;
/// Misses that the service must confirm before a suspension or a trial ends.
const CLEAN_RUN: usize = 1000;
const TRIAL_LASTS: Duration = Duration::from_secs(600);
/// Each found key adds this to the suspicion, and each confirmed miss takes 1 away.
const SUSPICION_PER_KEY: u32 = 300;
/// So it takes three found keys within 300 misses to make a run.
const RUN_SUSPICION: u32 = 2 * SUSPICION_PER_KEY + 1;

/// Outlasts a restart. Keys are kept as hashes, since a lookup's key may be a password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Findings {
    pub(super) seed: u64,
    exceptions: BTreeSet<u64>,
    /// A key that the service has could not be listed, so a suspension never ends.
    has_lost_exception: bool,
    suspension: Option<Suspension>,
    has_passed_trial: bool,
    #[serde(skip)]
    trial: Trial,
    #[serde(skip)]
    suspicion: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Suspension {
    #[serde(skip)]
    since: Moment,
    #[serde(skip)]
    clean: usize,
}

#[derive(Clone, Default)]
struct Trial {
    since: Option<Moment>,
    clean: HashSet<u64>,
}

/// What a trial still needs.
#[derive(Clone, Debug, Serialize)]
pub struct TrialProgress {
    pub misses: usize,
    pub seconds: u64,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            seed: Seeds::random().values()[0],
            exceptions: BTreeSet::new(),
            has_lost_exception: false,
            suspension: None,
            has_passed_trial: false,
            trial: Trial::default(),
            suspicion: 0,
        }
    }
}

impl Findings {
    /// For a route that now has another path, set or service. Its exceptions are harmless.
    pub fn without_verdicts(self) -> Self {
        Self { has_passed_trial: false, has_lost_exception: false, ..self }
    }

    pub(super) fn is_exception(&self, key_hash: u64) -> bool {
        self.exceptions.contains(&key_hash)
    }

    pub(super) fn exceptions(&self) -> usize {
        self.exceptions.len()
    }

    /// While the route is suspended: how many more misses the service must confirm.
    pub(super) fn suspended_for_misses(&self) -> Option<usize> {
        self.suspension.as_ref().map(|suspension| CLEAN_RUN.saturating_sub(suspension.clean))
    }

    pub(super) fn trial_progress(&self, now: Moment) -> Option<TrialProgress> {
        (!self.has_passed_trial).then(|| TrialProgress {
            misses: CLEAN_RUN - self.trial.clean.len(),
            seconds: TRIAL_LASTS
                .saturating_sub(now.since(self.trial.since.unwrap_or(now)))
                .as_secs(),
        })
    }

    /// For a key that would not have been denied. These leave room for the keys that would.
    pub(super) fn add_exception(&mut self, key_hash: u64) -> bool {
        self.exceptions.len() < MAX_EXCEPTIONS / 2 && self.exceptions.insert(key_hash)
    }

    /// The service found a key that would have been denied. Says whether the route is suspended.
    pub(super) fn add_mismatch(&mut self, key_hash: u64, was_denied: bool, now: Moment) -> bool {
        if self.exceptions.len() < MAX_EXCEPTIONS {
            self.exceptions.insert(key_hash);
        } else {
            self.has_lost_exception = true;
        }
        self.suspicion = (self.suspicion + SUSPICION_PER_KEY).min(RUN_SUSPICION);
        if was_denied || self.has_lost_exception || self.suspicion == RUN_SUSPICION {
            (self.suspension, self.trial) =
                (Some(Suspension { since: now, clean: 0 }), Trial::default());
        }
        self.suspension.is_some()
    }

    /// Says whether that ended a suspension or a trial. `scanned_at` is when the filter's scan began.
    pub(super) fn count_confirmed_miss(
        &mut self,
        key_hash: u64,
        scanned_at: Moment,
        now: Moment,
    ) -> bool {
        self.suspicion = self.suspicion.saturating_sub(1);
        let ended = self.suspension.take_if(|suspension| {
            suspension.clean += 1;
            suspension.clean >= CLEAN_RUN
                && scanned_at > suspension.since
                && !self.has_lost_exception
        });
        if self.has_passed_trial {
            return ended.is_some();
        }
        if self.trial.clean.len() < CLEAN_RUN {
            self.trial.clean.insert(key_hash);
        }
        let since = *self.trial.since.get_or_insert(now);
        self.has_passed_trial =
            self.trial.clean.len() == CLEAN_RUN && now.since(since) >= TRIAL_LASTS;
        ended.is_some() || self.has_passed_trial
    }
}
