//! What the service's response to a plain request teaches us.

use std::time::SystemTime;

use tracing::{error, info};

use super::GuardedRoute;
use crate::absent::{Case, Finding, Observation};
use crate::clock::Moment;
use crate::keyset::{Lookup, Proof};
use crate::message::{Request, Response};

impl GuardedRoute {
    /// The filter said "maybe"; the response says whether it was right.
    pub(super) fn score_filter(&self, request: &Request, raw_key: &str, response: &Response) {
        let by_template = || {
            let plain = self.route.screen(request, raw_key).ok()?;
            self.learner.read().differs_from_absent_answer(&Case::new(&plain), response)
        };
        match self.absent.status_says_found(response.status, by_template) {
            Some(true) => self.set.tally().true_positives.increment(),
            Some(false) => self.set.tally().false_positives.increment(),
            None => {}
        }
    }

    /// The filter said "no", and the request was forwarded all the same.
    pub(super) async fn study_miss(
        &self,
        request: &Request<'_>,
        raw_key: &str,
        response: &Response,
        proof: Proof,
    ) {
        if response.content.as_ref().is_some_and(|content| self.route.heed_vary(content)) {
            self.learner.write().forget_answers();
        }
        let Ok(plain) = self.route.screen(request, raw_key) else { return };
        // The key may have been created since the request arrived.
        if !self.absent.denies(response.status) {
            let Lookup::Missing(_) = self.set.lookup_as_of(&plain.key.text, Moment::now()).await
            else {
                return;
            };
        }
        let (now, wall_clock) = (Moment::now(), SystemTime::now());
        let seen = Observation { response, now, wall_clock, scanned_at: proof.scanned_at() };
        let finding = self.learner.write().observe(&Case::new(&plain), &seen);
        let (route, status) = (&self.route.name, response.status);
        match finding {
            Finding::Unremarkable => {}
            Finding::AnswerChanged => {
                info!(route, status, "the absent answer changed; learning it again")
            }
            Finding::Mismatch => {
                self.counts.audit_mismatches.increment();
                self.set.request_rebuild();
                error!(
                    route,
                    status,
                    key = ?plain.key.raw,
                    "the service has a key that the set lacks, so the route now forwards everything; \
                     check the set's source and match"
                );
            }
        }
    }
}
