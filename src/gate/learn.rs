//! What the service's response to a plain request teaches us.

use std::net::IpAddr;
use std::time::SystemTime;

use tracing::{error, info, warn};

use super::{Gate, GuardedRoute};
use crate::absent::{Cause, Finding, Observation};
use crate::cache::Fill;
use crate::clock::Moment;
use crate::keyset::{Lookup, Proof};
use crate::message::{Request, Response};
use crate::route::{Kind, PlainRequest, Role};

/// The latest anonymous request that got the absent answer, as `explain` imitates it.
#[derive(Clone)]
pub(super) struct UsualRequest {
    pub client: IpAddr,
    pub header_lines: Vec<String>,
}

impl GuardedRoute {
    /// The response's `Vary` may change the roles of the request's headers.
    fn screen_again<'a>(
        &self,
        request: &'a Request<'a>,
        response: &Response,
    ) -> Option<PlainRequest<'a>> {
        response.content.iter().for_each(|content| self.route.heed_vary(content));
        self.route.screen(request).ok()
    }

    pub(super) fn keep(&self, fill: Fill, request: &Request, response: Response) {
        let plain = self.screen_again(request, &response);
        if let Some(plain) = plain.filter(|plain| self.route.is_shareable(plain)) {
            fill.keep(&plain, response.status, response.content);
        }
    }

    /// The filter said "maybe"; the response says whether it was right.
    pub(super) fn score_filter(&self, request: &Request, response: &Response) {
        let by_template = || {
            let (plain, seen) =
                (self.route.screen(request).ok()?, observation(request, response, Moment::NEVER));
            let learner = self.learner.read();
            learner.differs_from_absent_answer(&self.case(&learner, &plain), &seen)
        };
        if let (Some(set), Some(was_found)) =
            (&self.set, self.absent.status_says_found(response.status, by_template))
        {
            let tally = set.tally();
            if was_found { &tally.true_positives } else { &tally.false_positives }.increment();
            self.learner.read().note_stored_key(was_found, request.arrived);
        }
    }

    /// A refusal of a stored key ends the client's lease, and what was known of the key's parent.
    pub(super) fn withdraw_access(&self, request: &Request) {
        if let Ok(plain) = self.route.screen(request) {
            let mut learner = self.learner.write();
            let case = self.case(&learner, &plain);
            learner.withdraw_access(&case);
        }
    }

    /// The filter said "no", and the request was forwarded all the same. Returns what kept the
    /// learner from answering it.
    pub(super) async fn learn_from_miss(
        &self,
        gate: &Gate,
        request: &Request<'_>,
        response: &Response,
        proof: Proof,
    ) -> Vec<Cause> {
        let (Some(plain), Some(set)) = (self.screen_again(request, response), &self.set) else {
            return Vec::new();
        };
        // The key may have been created since the request arrived.
        if !self.absent.denies(response.status) && !self.absent.is_refusal(response.status) {
            let Lookup::Missing(_) = set.lookup_as_of(self.sought(&plain), Moment::now()).await
            else {
                return Vec::new();
            };
        }
        let seen = observation(request, response, proof.scanned_at());
        let lesson = {
            let mut learner = self.learner.write();
            let case = self.case(&learner, &plain);
            learner.observe(&case, &seen)
        };
        if self.absent.is_absent_status(response.status) {
            gate.refusals.note_usual_answer(&plain.features, self.id, request.arrived);
            self.note_usual_request(&plain);
        }
        if let Some(finding) = lesson.finding {
            self.report(finding, &plain, response.status);
            self.has_unsaved_findings.store(true, std::sync::atomic::Ordering::Relaxed);
            // An exception can wait for the next periodic save, as its key was not going to be denied.
            if finding != Finding::Exception {
                self.save_findings().await;
            }
        }
        lesson.causes
    }

    fn note_usual_request(&self, plain: &PlainRequest) {
        let is_usual = |role| matches!(role, Role::Inert | Role::Negotiation | Role::Unknown);
        if plain
            .features
            .iter()
            .all(|feature| feature.kind == Kind::Header && is_usual(feature.role))
        {
            let lines = plain.request.headers.iter().map(|header| {
                format!("{}: {}", header.name, String::from_utf8_lossy(header.value))
            });
            *self.usual_request.lock() =
                Some(UsualRequest { client: plain.request.client, header_lines: lines.collect() });
        }
    }

    fn report(&self, finding: Finding, plain: &PlainRequest, status: u16) {
        let (route, key) = (&self.route.name, plain.shown_key());
        match finding {
            Finding::Exception => {}
            Finding::Cleared => {
                info!(route, "the service has confirmed enough misses for the route to answer")
            }
            Finding::Mismatch { is_suspended: false } => {
                warn!(
                    route,
                    status,
                    ?key,
                    "the service has a key that the set lacks; it is now always forwarded"
                )
            }
            Finding::Mismatch { is_suspended: true } => error!(
                route,
                status,
                ?key,
                "the service has a key that the set lacks, so the route now forwards everything; \
                 check the set's source and match"
            ),
        }
        if let (Finding::Mismatch { .. }, Some(set)) = (finding, &self.set) {
            self.counts.audit_mismatches.increment();
            set.request_rebuild();
        }
    }
}

fn observation<'a>(
    request: &Request,
    response: &'a Response,
    scanned_at: Moment,
) -> Observation<'a> {
    Observation::new(response, request.is_head(), Moment::now(), SystemTime::now(), scanned_at)
}
