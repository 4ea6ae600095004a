//! Why a route's recent misses were forwarded, with each cause's share and its fix.

use serde::{Deserialize, Serialize};

use super::GuardedRoute;
use crate::absent::Cause;
use crate::decide::Reason;
use crate::message::Request;
use crate::route::Oddity;

/// Counts halve whenever they cover more misses than this, so that they show the present.
const RECENT_MISSES: f64 = 2000.0;
const MAX_CAUSES: usize = 32;
/// A route that spares less than this share of its misses gets advice.
const WELL_SPARED: f64 = 0.9;
const MIN_SHOWN_SHARE: f64 = 0.005;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Blame {
    /// With the name of the header or parameter, if the reason is one.
    Reason(Reason, Option<String>),
    Learner(Cause),
}

/// One thing that keeps misses from being answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    pub cause: String,
    /// The header, cookie or parameter, as a client named it.
    pub name: Option<String>,
    /// Of the route's recent misses. One miss can have several causes.
    pub share: f64,
    pub fix: String,
}

#[derive(Default)]
pub(super) struct RecentMisses {
    spared: f64,
    forwarded: f64,
    /// The route's total of local answers when `spared` was last brought up to date.
    total_spared: u64,
    blames: Vec<(Blame, f64)>,
}

impl Blame {
    pub fn advice(&self, share: f64) -> Advice {
        let (cause, name, fix) = match self {
            Self::Reason(reason, name) => {
                (reason.meaning().trim_end_matches('.').into(), name.clone(), reason.fix().into())
            }
            Self::Learner(cause) => {
                (cause.description(), cause.name().map(Into::into), cause.fix())
            }
        };
        Advice { cause, name, share, fix }
    }
}

impl GuardedRoute {
    /// All that stood in a miss's way: the reason that decided, and the learner's causes.
    pub(super) fn blames(
        &self,
        request: &Request,
        reason: Reason,
        causes: Vec<Cause>,
    ) -> Vec<Blame> {
        let is_learners = matches!(
            reason,
            Reason::Learning | Reason::Credential | Reason::UnknownHeader | Reason::UnknownParam
        );
        let own = match is_learners.then(|| self.route.screen(request)) {
            Some(Err(Oddity::Feature(feature))) => {
                Some(Blame::Reason(reason, Some(feature.shown_name())))
            }
            Some(_) if causes.is_empty() => Some(Blame::Learner(Cause::Learning)),
            Some(_) => None,
            None => Some(Blame::Reason(reason, None)),
        };
        own.into_iter().chain(causes.into_iter().map(Blame::Learner)).collect()
    }
}

impl RecentMisses {
    /// Local answers are only counted by the route, so that they need not take this lock.
    pub fn catch_up(&mut self, total_spared: u64) -> &mut Self {
        self.spared += total_spared.saturating_sub(self.total_spared) as f64;
        self.total_spared = self.total_spared.max(total_spared);
        while self.spared + self.forwarded > RECENT_MISSES {
            let counts = self.blames.iter_mut().map(|(_, count)| count);
            counts.chain([&mut self.spared, &mut self.forwarded]).for_each(|count| *count /= 2.0);
        }
        self
    }

    pub fn count_forward(&mut self, blames: impl Iterator<Item = Blame>) {
        self.forwarded += 1.0;
        for blame in blames {
            match self.blames.iter_mut().find(|known| known.0 == blame) {
                Some((_, count)) => *count += 1.0,
                None => {
                    // The rarest makes room, so only frequent causes stay.
                    self.blames.sort_by(|a, b| b.1.total_cmp(&a.1));
                    self.blames.truncate(MAX_CAUSES - 1);
                    self.blames.push((blame, 1.0));
                }
            }
        }
    }

    pub fn spared_share(&self) -> Option<f64> {
        Some(self.spared / (self.spared + self.forwarded)).filter(|share| share.is_finite())
    }

    pub fn share_of(&self, blame: &Blame) -> f64 {
        let known = self.blames.iter().find(|known| known.0 == *blame);
        known.map_or(0.0, |(_, count)| (count / (self.spared + self.forwarded)).min(1.0))
    }

    /// The largest first. There is none while the route does well.
    pub fn advice(&self) -> Vec<Advice> {
        let is_needed = self.spared_share().is_some_and(|share| share < WELL_SPARED);
        let all = self.blames.iter().map(|(blame, _)| blame.advice(self.share_of(blame)));
        let mut advice: Vec<_> =
            all.filter(|advice| is_needed && advice.share >= MIN_SHOWN_SHARE).collect();
        advice.sort_by(|a, b| b.share.total_cmp(&a.share));
        advice
    }
}
