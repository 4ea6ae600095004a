//! A template, with all that is known about when the service gives it.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, Gap};
use super::key_evidence::KeyEvidence;
use super::{Case, Template};
use crate::clock::{AtomicMoment, Moment};
use crate::route::Role;

/// A key that the service has called absent is not asked about again for this long.
const CONFIRMATION_LASTS: Duration = Duration::from_secs(3600);
/// An answer may be an outage's until it is this old, or when it returns after this long.
const YOUTH: Duration = Duration::from_secs(120);
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub template: Template,
    pub keys: KeyEvidence,
    pub evidence: Evidence,
    /// A saved answer has not been given since it was loaded, and so is not used.
    #[serde(skip)]
    pub given_at: Moment,
    #[serde(skip)]
    given_since: Moment,
    #[serde(skip)]
    audited_at: AtomicMoment,
}

impl Answer {
    pub fn new(template: Template) -> Self {
        let (keys, evidence, given_at, given_since, audited_at) = Default::default();
        Self { template, keys, evidence, given_at, given_since, audited_at }
    }

    pub fn size_bytes(&self) -> usize {
        self.template.size_bytes() + self.evidence.size_bytes()
    }

    pub fn covers(&self, case: &Case, trust: Option<Duration>) -> bool {
        self.find_gaps(case, trust, &mut |_| ControlFlow::Break(())).is_continue()
    }

    pub fn gaps<'a>(&self, case: &Case<'a>, trust: Option<Duration>) -> Vec<Gap<'a>> {
        let mut gaps = Vec::new();
        _ = self.find_gaps(case, trust, &mut |gap| {
            gaps.push(gap);
            ControlFlow::Continue(())
        });
        gaps
    }

    fn find_gaps<'a>(
        &self,
        case: &Case<'a>,
        trust: Option<Duration>,
        found: &mut impl FnMut(Gap<'a>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let now = case.plain.request.arrived;
        let is_shown = |marks: u64| marks == 0 || self.evidence.holds_after(marks, now);
        // A condition can turn a success into a 304, but not an error.
        let may_be_unmodified =
            self.template.status < 400 && case.plain.features.has_role(Role::Condition);
        let is_key_tried = self.keys.covers(case)
            || self.keys.is_confirmed() && self.evidence.holds_after(case.question(), now);
        if !is_key_tried
            || may_be_unmodified
            || !self.template.sources.iter().all(|source| source.marks(case).is_some_and(is_shown))
            || self.template.uses_gzip(case).is_none()
        {
            found(Gap::Key)?;
        }
        self.evidence.gaps(case, trust, now, found)
    }

    /// `is_notable` says that the key is a word or a retry, so that its absence is worth keeping.
    pub fn agree(&mut self, case: &Case, trust: Option<Duration>, is_notable: bool) {
        let now = case.plain.request.arrived;
        self.keys.agree(case);
        self.evidence.agree(case, trust, now);
        for marks in self.template.sources.iter().filter_map(|source| source.marks(case)) {
            self.evidence.grant(marks, Moment::FOREVER);
        }
        // A key that is alone in its shape, as `/.git/config` may be, can only vouch for itself.
        if is_notable || self.keys.is_confirmed() && !self.keys.covers(case) {
            self.evidence.grant(case.question(), now + CONFIRMATION_LASTS);
        }
        if self.given_at == Moment::NEVER || now.since(self.given_at) > YOUTH {
            self.given_since = now;
        }
        self.given_at = self.given_at.max(now);
    }

    /// Whether the service gave this answer to this very question, lately and after `moment`.
    pub fn was_given_for(&self, case: &Case, moment: Moment) -> bool {
        let expiry = case.plain.request.arrived.max(moment + CONFIRMATION_LASTS);
        self.evidence.holds_after(case.question(), expiry)
    }

    /// A young answer is checked each time that it has grown half as old again.
    pub fn takes_early_audit(&self, now: Moment) -> bool {
        let checked_at = self.given_at.max(self.audited_at.get());
        let age = checked_at.since(self.given_since);
        let is_due = age < YOUTH && now.since(checked_at) >= (age / 2).max(MIN_CHECK_INTERVAL);
        if is_due {
            self.audited_at.set(now);
        }
        is_due
    }
}
