//! Takes one request through routing, the filter and the decision, and learns from the response.
//!
//! This module only sequences the steps. The policy is in [`crate::decide`] and [`crate::absent`].

mod status;
mod study;

use std::sync::Arc;

use parking_lot::RwLock;

use crate::absent::{self, Case, Learner};
use crate::clock::with_http_date;
use crate::decide::{Decision, Facts, Reason, decide};
use crate::keyset::{KeySet, Lookup};
use crate::message::{Request, Response, Wire};
use crate::route::{PlainRequest, Route, Router};
use status::RouteCounts;
pub use status::{RouteStatus, Status};

pub struct Gate {
    router: Router,
    routes: Vec<Arc<GuardedRoute>>,
    sets: Vec<Arc<KeySet>>,
    unrouted: RouteCounts,
}

/// A route, with its set and what it has learned.
pub struct GuardedRoute {
    route: Route,
    set: Arc<KeySet>,
    absent: absent::Settings,
    learner: RwLock<Learner>,
    counts: RouteCounts,
}

pub enum Verdict<'a> {
    /// The whole response has been written.
    Answered,
    Forward(Ticket<'a>),
}

/// Follows a forwarded request, to be handed the service's response.
pub struct Ticket<'a> {
    pub reason: Reason,
    /// Present for a plain request: its route, its raw key, and what the filter said.
    lookup: Option<(&'a GuardedRoute, &'a str, Lookup)>,
}

impl Gate {
    pub fn new(sets: Vec<Arc<KeySet>>, routes: Vec<Arc<GuardedRoute>>) -> Self {
        let router = Router::new(routes.iter().map(|guarded| &guarded.route));
        Self { router, routes, sets, unrouted: RouteCounts::default() }
    }

    pub fn sets(&self) -> &[Arc<KeySet>] {
        &self.sets
    }

    pub async fn begin<'a>(&'a self, request: &'a Request<'a>, wire: &mut Wire) -> Verdict<'a> {
        let Some((index, raw_key)) = self.router.find(request) else {
            return self.unrouted.forward(Facts::NoRoute);
        };
        let guarded = &*self.routes[index];
        let plain = match guarded.route.screen(request, raw_key) {
            Ok(plain) => plain,
            Err(oddity) => return guarded.counts.forward(Facts::Odd(oddity)),
        };
        let lookup = guarded.set.lookup(&plain.key.text, request.arrived).await;
        if matches!(lookup, Lookup::Missing(_) | Lookup::Stale) {
            guarded.set.tally().negatives.increment();
        }
        let reason = guarded.answer(&plain, lookup, wire);
        guarded.counts.count(reason);
        match reason {
            Reason::Missing => Verdict::Answered,
            reason => Verdict::Forward(Ticket { reason, lookup: Some((guarded, raw_key, lookup)) }),
        }
    }
}

impl GuardedRoute {
    pub fn new(route: Route, set: Arc<KeySet>, absent: absent::Settings) -> Self {
        let learner = RwLock::new(Learner::new(absent.clone()));
        Self { route, set, absent, learner, counts: RouteCounts::default() }
    }

    /// Decides, and writes the absent answer if that is the decision.
    fn answer(&self, plain: &PlainRequest, lookup: Lookup, wire: &mut Wire) -> Reason {
        let (mode, now) = (self.route.mode, plain.request.arrived);
        let Lookup::Missing(_) = lookup else {
            return decide(Facts::Plain { lookup, standing: None, mode }).reason();
        };
        let (case, learner) = (Case::new(plain), self.learner.read());
        let decision =
            decide(Facts::Plain { lookup, standing: Some(learner.standing(&case, now)), mode });
        if let Decision::Absent(template) = decision {
            with_http_date(now, |date| template.render(&case, date, wire));
        }
        decision.reason()
    }
}

impl RouteCounts {
    fn forward(&self, facts: Facts) -> Verdict<'static> {
        let reason = decide(facts).reason();
        self.count(reason);
        if let Facts::Odd(oddity) = facts {
            self.blame(oddity);
        }
        Verdict::Forward(Ticket { reason, lookup: None })
    }
}

impl Ticket<'_> {
    /// Whether [`Self::finish`] needs the headers and body of a response with this status.
    pub fn needs_content(&self, status: u16) -> bool {
        self.lookup.is_some_and(|(guarded, _, lookup)| match lookup {
            Lookup::Missing(_) => guarded.absent.is_absent_status(status),
            Lookup::Maybe => {
                guarded.absent.is_absent_status(status) && !guarded.absent.denies(status)
            }
            _ => false,
        })
    }

    /// Must return before the client has the whole response, so that its next request benefits.
    pub async fn finish(self, request: &Request<'_>, response: &Response) {
        match self.lookup {
            Some((guarded, raw_key, Lookup::Maybe)) => {
                guarded.score_filter(request, raw_key, response)
            }
            Some((guarded, raw_key, Lookup::Missing(proof))) => {
                Box::pin(guarded.study_miss(request, raw_key, response, proof)).await;
            }
            _ => {}
        }
    }
}
