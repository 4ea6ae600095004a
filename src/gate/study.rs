//! What the service's response to a plain request teaches us.

use std::time::SystemTime;

use tracing::{error, info};

use super::GuardedRoute;
use crate::absent::{Case, Finding, Observation};
use crate::cache::Fill;
use crate::clock::Moment;
use crate::keyset::{Lookup, Proof};
use crate::message::{Request, Response};
use crate::route::PlainRequest;

impl GuardedRoute {
    /// The response's `Vary` may change which variant the request belongs to.
    fn screen_again<'a>(
        &self,
        request: &'a Request<'a>,
        raw_key: &'a str,
        response: &Response,
    ) -> Option<PlainRequest<'a>> {
        if response.content.as_ref().is_some_and(|content| self.route.heed_vary(content)) {
            self.learner.write().forget_answers();
        }
        self.route.screen(request, raw_key).ok()
    }

    pub(super) fn keep(&self, fill: Fill, request: &Request, raw_key: &str, response: Response) {
        if let Some(plain) = self.screen_again(request, raw_key, &response) {
            fill.keep(&plain, response.status, response.content);
        }
    }

    /// The filter said "maybe"; the response says whether it was right.
    pub(super) fn score_filter(&self, request: &Request, raw_key: &str, response: &Response) {
        let by_template = || {
            let plain = self.route.screen(request, raw_key).ok()?;
            self.learner.read().differs_from_absent_answer(&Case::new(&plain), response)
        };
        let Some(set) = &self.set else { return };
        match self.absent.status_says_found(response.status, by_template) {
            Some(true) => set.tally().true_positives.increment(),
            Some(false) => set.tally().false_positives.increment(),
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
        let (Some(plain), Some(set)) = (self.screen_again(request, raw_key, response), &self.set)
        else {
            return;
        };
        // The key may have been created since the request arrived.
        if !self.absent.denies(response.status) {
            let Lookup::Missing(_) = set.lookup_as_of(&plain.key.text, Moment::now()).await else {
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
                set.request_rebuild();
                error!(
                    route,
                    status,
                    key = ?plain.shown_key(),
                    "the service has a key that the set lacks, so the route now forwards everything; \
                     check the set's source and match"
                );
            }
        }
    }
}
